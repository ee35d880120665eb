"""A controller that needs what only a real node has: a Service for its webhooks, and a kubelet."""

from kubernetes.client import CoreV1Api
from kubernetes.stream import stream

from kubeshard import Controller, Fields, Permit, Resource, TerminalError


class SiteSpec(Fields):
    host: str
    tier: str = ""


class SiteStatus(Fields):
    answers: dict[str, str] | None = None


class Site(Resource, api="example.com/v2"):
    spec: SiteSpec
    status: SiteStatus | None = None


class SiteSpecV1(Fields):
    domain: str


class SiteV1(Resource, api="example.com/v1", kind="Site"):
    spec: SiteSpecV1


permits = [Permit("pods/log", "get"), Permit("pods/exec", "get create")]
sites = Controller("site", Site, crds=Site, permits=permits)


@sites.validate
def check(site: Site, old: Site | None) -> None:
    if site.spec.host == "bad":
        raise TerminalError("choose another host")


@sites.mutate
def choose_tier(site: Site, old: Site | None) -> dict:
    return {"spec": {"tier": "small"}}


@sites.convert
def from_v1(old: SiteV1) -> Site:
    return Site(metadata=old.metadata, spec=SiteSpec(host=old.spec.domain))


@sites.convert
def to_v1(site: Site) -> SiteV1:
    return SiteV1(metadata=site.metadata, spec=SiteSpecV1(domain=site.spec.host))


@sites.reconcile
def ask_the_pod_of_the_same_name(site, ctx):
    core, pod = CoreV1Api(ctx.api_client()), (site.metadata.name, site.metadata.namespace)
    shell = stream(
        core.connect_get_namespaced_pod_exec,
        *pod,
        command=["sh", "-c", "tr a-z A-Z; exit 3"],
        stdin=True,
        stdout=True,
        _preload_content=False,
    )
    shell.write_stdin("typed\n")
    shell.close_channel(0)
    shell.run_forever(timeout=20)
    answers = {"output": shell.read_stdout(), "code": str(shell.returncode)}
    ctx.patch_status(site, answers=answers | {"log": core.read_namespaced_pod_log(*pod)})
