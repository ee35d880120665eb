"""A controller with every kind of webhook, for a CRD with two versions."""

import os
import threading
from datetime import datetime
from pathlib import Path

import structlog
from msgspec.structs import replace

from kubeshard import Controller, Fields, FullMetadata, Resource, TerminalError, field

GROUP = "webhooks.kubeshard.dev"


class Route(Fields):
    name: str
    port: int = 0
    timeout: int = 0


class Tls(Fields):
    secret: str
    ciphers: str = ""


class Spec(Fields):
    host: str = ""
    replicas: int = 0
    tier: str = ""
    routes: tuple[Route, ...] = ()
    tls: Tls | None = None


class Status(Fields):
    ready: int = 0


class Site(Resource, api=f"{GROUP}/v2"):
    metadata: FullMetadata
    spec: Spec = field(default_factory=Spec)
    status: Status = field(default_factory=Status)


class OldRoute(Fields):
    name: str
    port: int = 0


class OldTls(Fields):
    secret: str
    comment: str = ""


class OldSpec(Fields):
    domain: str = ""
    size: int = 0
    comment: str = ""
    routes: tuple[OldRoute, ...] = ()
    tls: OldTls | None = None


class OldSite(Resource, api=f"{GROUP}/v1", kind="Site"):
    metadata: FullMetadata
    spec: OldSpec = field(default_factory=OldSpec)


class Container(Fields):
    name: str
    image: str = ""


class PodSpec(Fields):
    containers: tuple[Container, ...] = ()


class Pod(Resource, api="v1"):
    metadata: FullMetadata
    spec: PodSpec


sites = Controller("sites", Site, crds=Site)


@sites.reconcile
def count(site, ctx):
    ctx.patch_status(site, ready=site.spec.replicas)


@sites.validate
def check(site, old):
    match site.spec.host:
        case "crash":
            raise KeyError("the operator's token")
        case "hang":
            structlog.get_logger().info("hanging")
            threading.Event().wait()
        case "false":
            return False
    if site.spec.replicas > 10:
        raise TerminalError(f"{site.spec.replicas} replicas are too many", "TooLarge")
    if old and old.spec.host != site.spec.host:
        raise TerminalError("the host cannot change")
    return None


@sites.mutate
def default_tier(site, old):
    return None if site.spec.tier else {"spec": {"tier": "free"}}


@sites.mutate
async def use_mirror(pod: Pod, old):
    if old:
        return None
    containers = tuple(replace(each, image=f"mirror/{each.image}") for each in pod.spec.containers)
    pod.metadata.labels["example.com/mirrored"] = "yes"  # an edit in place counts too
    return replace(pod, spec=replace(pod.spec, containers=containers))


@sites.convert
def upgrade(old: OldSite) -> Site:
    routes = tuple(Route(name=each.name, port=each.port) for each in old.spec.routes)
    tls = old.spec.tls and Tls(secret=old.spec.tls.secret)
    spec = Spec(host=old.spec.domain, replicas=old.spec.size, routes=routes, tls=tls)
    return Site(metadata=old.metadata, spec=spec)


@sites.convert
def downgrade(site: Site) -> OldSite:
    routes = tuple(OldRoute(name=each.name, port=each.port) for each in site.spec.routes)
    tls = site.spec.tls and OldTls(secret=site.spec.tls.secret)
    spec = OldSpec(domain=site.spec.host, size=site.spec.replicas, routes=routes, tls=tls)
    return OldSite(metadata=site.metadata, spec=spec)


class Account(Resource, api="v1", kind="ServiceAccount"):
    pass


accounts = Controller("accounts", Account, selector="team in (a, b), !exempt, rank > 1")


@accounts.validate
def refuse_all(account, old):
    raise TerminalError("it is selected")


if clock := os.environ.get("KUBESHARD_TEST_CLOCK"):  # a file, with which a test lets months pass
    from kubeshard.webhook import certificates, service

    certificates.now = lambda: datetime.fromisoformat(Path(clock).read_text())
    service.REFRESH_EVERY = 0.2
