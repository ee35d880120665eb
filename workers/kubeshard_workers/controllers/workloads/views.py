"""What the workloads controller reads."""

from kubeshard import Fields, Resource, field
from kubeshard.owners import OwnedMetadata
from kubeshard_workers.controllers.pod_size import PodSpec


class Condition(Fields):
    type: str
    status: str


class ContainerStatus(Fields):
    restart_count: int = 0


class PodStatus(Fields):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Resource, api="v1"):
    metadata: OwnedMetadata
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)
