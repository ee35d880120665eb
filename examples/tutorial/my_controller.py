"""Runs a Deployment for each Website, and reports whether it is ready."""

from typing import Annotated

from msgspec import Meta

from kubeshard import (
    Condition,
    Context,
    Controller,
    Fields,
    FullMetadata,
    Resource,
    TerminalError,
    field,
    with_conditions,
)


class WebsiteSpec(Fields):
    image: str
    replicas: Annotated[int, Meta(ge=0, le=100)] = 1


class WebsiteStatus(Fields):
    ready_replicas: int | None = None
    conditions: tuple[Condition, ...] = ()


class Website(Resource, api="example.com/v1"):
    """A web server that runs one image."""

    metadata: FullMetadata
    spec: WebsiteSpec
    status: WebsiteStatus | None = None


class DeploymentStatus(Fields):
    ready_replicas: int = 0


class Deployment(Resource, api="apps/v1"):
    status: DeploymentStatus = field(default_factory=DeploymentStatus)


websites = Controller("website", Website, owns=[Deployment], crds=Website)


@websites.reconcile
def serve(site: Website, ctx: Context) -> None:
    if site.spec.image.endswith(":latest"):
        raise TerminalError("name a version of the image, not latest", reason="UnpinnedImage")
    deployment = ctx.apply(Deployment, deployment_for(site))
    ready = deployment.status.ready_replicas if deployment else 0
    condition = Condition(
        type="Ready",
        status=str(ready >= site.spec.replicas),
        reason="ReplicasCounted",
        message=f"{ready} of {site.spec.replicas} replicas are ready",
    )
    ctx.patch_status(site, ready_replicas=ready, conditions=with_conditions(site, condition))


def deployment_for(site: Website) -> dict:
    labels = {"example.com/website": site.metadata.name}
    container = {"name": "web", "image": site.spec.image, "ports": [{"containerPort": 80}]}
    return {
        "metadata": {"name": site.metadata.name},
        "spec": {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    }
