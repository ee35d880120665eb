"""Rolls a Deployment with the label `example.com/reload=true` when its configuration changes.

An annotation on the Deployment has a digest of each ConfigMap and Secret that its pods use. So the
cluster itself remembers what the pods started with, and neither a restart nor the loss of Redis
rolls anything. The digests are keyed with RELOADER_KEY, so nobody can test guesses against them.
Give all workers the same key, from a Secret. With the chart, use their `envFrom`.
"""

import hmac
import os
from collections.abc import Iterator

from deployment_view import Deployment, DeploymentTemplateSpec

from kubeshard import Context, Controller, Permit, Resource, SetupError

DIGESTS, ROLLED = "example.com/config-digests", "example.com/rolled-at-version"


class ConfigMap(Resource, api="v1"):
    data: dict[str, str]
    binary_data: dict[str, str]


class Secret(Resource, api="v1"):
    pass


reloader = Controller(
    "reloader",
    Deployment,
    selector="example.com/reload=true",
    asks=[ConfigMap, Secret],
    permits=[Permit(Deployment, "patch")],
)


@reloader.lifespan
def digest_key() -> Iterator[bytes]:
    if len(key := os.environ.get("RELOADER_KEY", "")) < 32:
        raise SetupError("set RELOADER_KEY to 32 or more random characters")
    yield key.encode()


def used_by(pod: DeploymentTemplateSpec) -> tuple[set[str], set[str]]:
    """The names of the ConfigMaps, and those of the Secrets."""
    containers = pod.containers + pod.init_containers
    whole = [source for each in containers for source in each.env_from]
    single = [env.value_from for each in containers for env in each.env if env.value_from]
    projected = [part for each in pod.volumes if each.projected for part in each.projected.sources]
    maps = [e.config_map_ref for e in whole] + [e.config_map_key_ref for e in single]
    files = [e.config_map for e in pod.volumes] + [e.config_map for e in projected]
    secrets = [e.secret_ref for e in whole] + [e.secret_key_ref for e in single]
    secret_names = {e.name for e in secrets + [e.secret for e in projected] if e}
    secret_names |= {e.secret.secret_name for e in pod.volumes if e.secret}
    return {e.name for e in maps + files if e}, secret_names


@reloader.reconcile
def roll(deployment: Deployment, ctx: Context) -> None:
    meta = deployment.metadata

    def digest(*parts: object) -> str:
        # With the UID in it, a tenant cannot have us digest guesses for a Deployment of their own.
        text = ascii((meta.uid, parts)).encode()
        return hmac.digest(ctx.lifespan(digest_key), text, "sha256")[:16].hex()

    maps, secrets = used_by(deployment.spec.template.spec)
    before = dict(each.partition("=")[::2] for each in meta.annotations.get(DIGESTS, "").split())
    # The names are digested too, so after a change of the key all are new and nothing is rolled.
    names = [digest("map", name) for name in maps] + [digest("secret", name) for name in secrets]
    # One that is deleted keeps its digest, because new pods might not start without it.
    now = {name: before.get(name, "absent") for name in names}
    for each in ctx.watch(ConfigMap, namespaces=meta.namespace, names=maps).all():
        content = sorted(each.data.items()), sorted(each.binary_data.items())
        now[digest("map", each.metadata.name)] = digest(content)
    for secret in ctx.watch(Secret, namespaces=meta.namespace, names=secrets).all():
        name, values = secret.metadata.name, sorted(ctx.secret_data(secret).items())
        # With the name in it, a guess that somebody puts in another Secret gets another digest.
        now[digest("secret", name)] = digest(name, values)

    # A name that is new comes from an edit of the template, which has rolled the pods already.
    changed = any(before.get(name, value) != value for name, value in now.items())
    template = {"metadata": {"annotations": {ROLLED: meta.resource_version}}}
    noted = {"annotations": {DIGESTS: " ".join(sorted(map("=".join, now.items())))}}
    ctx.patch(deployment, metadata=noted, spec={"template": template} if changed else {})
