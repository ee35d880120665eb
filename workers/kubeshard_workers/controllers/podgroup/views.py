"""What the podgroup controller reads."""

from datetime import datetime

from kubeshard import Fields, Metadata, Resource, field


class GroupMetadata(Metadata):
    creation_timestamp: datetime


class GroupSpec(Fields):
    min_member: int = 1


class GroupStatus(Fields):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    occupied_by: str = ""
    schedule_start_time: datetime | None = None


class PodGroup(Resource, api="scheduling.x-k8s.io/v1alpha1"):
    metadata: GroupMetadata
    spec: GroupSpec = field(default_factory=GroupSpec)
    status: GroupStatus = field(default_factory=GroupStatus)


class Owner(Fields):
    name: str


class PodMetadata(Metadata):
    owner_references: tuple[Owner, ...] = ()


class PodStatus(Fields):
    phase: str = ""


class Pod(Resource, api="v1"):
    metadata: PodMetadata
    status: PodStatus = field(default_factory=PodStatus)
