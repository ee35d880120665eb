"""Which clusters to serve: contexts of the kubeconfig, as kubectl finds it, else the pod's own."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from kubernetes.config.kube_config import ConfigNode

from kubeshard.errors import SetupError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.credentials import check_context, context_endpoint, in_cluster_endpoint

IN_CLUSTER = "in-cluster"


def find_clusters(kubeconfig: str | None, contexts: Sequence[str] = ()) -> dict[str, Cluster]:
    """Reads files only: no cluster is contacted and no credential plugin is run."""
    listed = (kubeconfig or "~/.kube/config").split(os.pathsep)
    paths = [Path(path).expanduser() for path in listed if path]
    present = [path for path in paths if os.path.lexists(path)]
    if not present:
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            return {
                name: Cluster(name, in_cluster_endpoint)
                for name in _choose([IN_CLUSTER], contexts or [IN_CLUSTER], "this pod")
            }
        raise SetupError(
            f"there is no kubeconfig at {', '.join(map(str, paths))}: set KUBECONFIG to one"
        )
    config = _merge(present)
    known = [context["name"] for context in config.value["contexts"]]
    if not (contexts or config.value["current-context"]):
        raise SetupError(
            f"{config.name} has no current context: run `kubectl config use-context`, "
            "or set KUBESHARD_CONTEXTS"
        )
    clusters = {}
    for name in _choose(known, contexts or [config.value["current-context"]], config.name):
        if not name.isprintable():
            raise SetupError(f"context {name!r} has a control character in its name: rename it")
        check_context(config, name)
        # Merged afresh each time, so that a token or certificate renewed on disk is picked up.
        clusters[name] = Cluster(
            name, partial(lambda n: context_endpoint(_merge(present), n), name)
        )
    return clusters


def _choose(known: list[str], patterns: Sequence[str], where: str) -> list[str]:
    chosen = []
    for pattern in patterns:
        matching = [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]
        if not matching:
            raise SetupError(
                f"no context of {where} matches {pattern!r}: "
                f"set KUBESHARD_CONTEXTS to some of {', '.join(known) or '(it has none)'}"
            )
        chosen += matching
    return list(dict.fromkeys(chosen))


def _merge(paths: list[Path]) -> Any:
    """The first file to set a value wins, as in kubectl; the library's merger takes the last."""
    sections: dict[str, dict[str, Any]] = {"clusters": {}, "contexts": {}, "users": {}}
    current = ""
    for path in paths:
        config = _read(path)
        current = current or str(config.get("current-context") or "")
        try:
            for section, named in sections.items():
                for item in config.get(section) or ():
                    name = item["name"] = str(item["name"])
                    named.setdefault(name, ConfigNode(f"{section}/{name}", item, str(path)))
        except (TypeError, KeyError):
            raise SetupError(
                f"kubeconfig {path} has a cluster, context or user without a name: correct it"
            ) from None
    merged = {section: list(named.values()) for section, named in sections.items()}
    title = f"kubeconfig {os.pathsep.join(map(str, paths))}"
    return ConfigNode(title, {**merged, "current-context": current})


def _read(path: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(path.read_bytes()) or {}
    except OSError as error:
        problem = str(error.strerror)
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        problem = "it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")
    else:
        if isinstance(config, dict):
            return config
        problem = "it holds no clusters or contexts"
    raise SetupError(f"cannot read kubeconfig {path} ({problem}): correct it or set KUBECONFIG")
