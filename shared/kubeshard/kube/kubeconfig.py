"""Which clusters to serve: contexts of the kubeconfig, as kubectl finds it, else the pod's own."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from kubeshard.errors import SetupError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.config_file import Kubeconfig, Server, User
from kubeshard.kube.credentials import endpoint
from kubeshard.kube.endpoint import Endpoint

IN_CLUSTER = "in-cluster"
_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def find_clusters(kubeconfig: str | None, contexts: Sequence[str] = ()) -> dict[str, Cluster]:
    """Reads files only: no cluster is contacted and no credential plugin is run."""
    listed = (kubeconfig or "~/.kube/config").split(os.pathsep)
    paths = [Path(path).expanduser() for path in listed if path]
    if not (present := [path for path in paths if os.path.lexists(path)]):
        if kubeconfig or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise SetupError(f"there is no kubeconfig at {':'.join(listed)}: set KUBECONFIG to one")
        choose([IN_CLUSTER], contexts, "this pod")
        return {IN_CLUSTER: own_cluster()}
    config = Kubeconfig(present)
    if not (contexts or config.current_context):
        raise SetupError(
            f"{config} has no current context: run `kubectl config use-context`, "
            "or set KUBESHARD_CONTEXTS"
        )
    names = choose(config.context_names(), contexts or [config.current_context], str(config))
    for name in names:
        if not name.isprintable():
            raise SetupError(f"context {name!r} has a control character in its name: rename it")
        context_endpoint(config, name, run_plugin=False)
    # Read afresh each time, so that a token or certificate renewed on disk is picked up.
    return {
        name: Cluster(name, partial(_reread, present, name), config.namespace_of(name))
        for name in names
    }


def choose(known: list[str], patterns: Sequence[str], where: str) -> list[str]:
    chosen = []
    for pattern in patterns:
        matching = [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]
        if not matching:
            raise SetupError(
                f"no context of {where} matches {pattern!r}: "
                f"choose from {', '.join(known) or '(it has none)'}"
            )
        chosen += matching
    return list(dict.fromkeys(chosen))


def _reread(paths: list[Path], name: str) -> Endpoint:
    return context_endpoint(Kubeconfig(paths), name, run_plugin=True)


def context_endpoint(config: Kubeconfig, name: str, *, run_plugin: bool) -> Endpoint:
    try:
        return endpoint(*config.context(name), run_plugin=run_plugin)
    except (OSError, ValueError) as error:
        raise SetupError(
            f"cannot use context {name} of {config} ({error}): correct it, or choose another."
        ) from None


def own_cluster() -> Cluster:
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise SetupError(f"this is no pod, so there is no {IN_CLUSTER}: unset KUBESHARD_CONTEXTS")
    _own_endpoint()
    return Cluster(IN_CLUSTER, _own_endpoint)


def _own_endpoint() -> Endpoint:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = Server(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        certificate_authority=f"{_SERVICE_ACCOUNT}/ca.crt",
    )
    try:
        return endpoint(server, User(token_file=f"{_SERVICE_ACCOUNT}/token"))
    except (OSError, ValueError) as error:
        raise SetupError(
            f"cannot use this pod's service account ({error}): mount its token, or set KUBECONFIG."
        ) from None
