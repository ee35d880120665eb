"""What the elasticquota controller reads."""

from kubeshard import Fields, Resource, field


class QuotaSpec(Fields):
    min: dict[str, str | int] = field(default_factory=dict)
    max: dict[str, str | int] = field(default_factory=dict)


class QuotaStatus(Fields):
    used: dict[str, str | int] = field(default_factory=dict)


class ElasticQuota(Resource, api="scheduling.x-k8s.io/v1alpha1"):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class Resources(Fields):
    requests: dict[str, str] | None = None


class Container(Fields):
    resources: Resources = field(default_factory=Resources)


class InitContainer(Container):
    restart_policy: str = ""


class PodSpec(Fields):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[InitContainer, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str] | None = None


class PodStatus(Fields):
    phase: str = ""


class Pod(Resource, api="v1"):
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)
