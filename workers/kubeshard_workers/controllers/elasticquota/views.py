"""What the elasticquota controller reads."""

from kubeshard import Fields, Resource, field
from kubeshard_workers.controllers.pod_size import PodSpec


class QuotaSpec(Fields):
    min: dict[str, str | int] = field(default_factory=dict)
    max: dict[str, str | int] = field(default_factory=dict)


class QuotaStatus(Fields):
    used: dict[str, str | int] = field(default_factory=dict)


class ElasticQuota(Resource, api="scheduling.x-k8s.io/v1alpha1"):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class PodStatus(Fields):
    phase: str = ""


class Pod(Resource, api="v1"):
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)
