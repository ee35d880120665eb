"""What the kubecluster controller reads."""

from typing import Any

from kubeshard import Fields, Metadata, Resource, field

# The misspellings come from the original operator. Clusters that it built have these labels, so
# they must not be corrected.
CONTROLLER_LABEL = "kubeclusetr.org/controller-name"
NAME_LABEL = "kubeclusetr.org/clusetr-name"
SCHEMA_LABEL = "kubeclusetr.org/clusetr-type"
ROLE_LABEL = "kubeclusetr.org/clusetr-role"
TYPE_LABEL = "kubeclusetr.org/replica-type"
INDEX_LABEL = "kubeclusetr.org/replica-index"


class Annotated(Metadata):
    annotations: dict[str, str] = field(default_factory=dict)


class ClusterMetadata(Annotated):
    deletion_timestamp: str | None = None


class ReplicaSpec(Fields):
    replicas: int = 1
    restart_policy: str = ""
    template: dict[str, Any] = field(default_factory=dict)


class SchedulingPolicy(Fields):
    min_available: int | None = None
    min_resources: dict[str, str | int] | None = None
    queue: str = ""
    priority_class: str = ""
    schedule_timeout_seconds: int | None = None


class RunPolicy(Fields):
    clean_policy: str = field(name="CleanKubeNodePolicy", default="All")
    suspend: bool = False
    backoff_limit: int | None = None
    active_deadline_seconds: int | None = None
    ttl_seconds_after_finished: int | None = None
    scheduling_policy: SchedulingPolicy = field(default_factory=SchedulingPolicy)


class ClusterSpec(Fields):
    cluster_type: str = ""
    cluster_replica_spec: dict[str, ReplicaSpec] = field(default_factory=dict)
    main_container: str = ""
    run_policy: RunPolicy = field(default_factory=RunPolicy)


class Condition(Fields, omit_defaults=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_update_time: str = ""
    last_transition_time: str = ""


class ClusterStatus(Fields):
    conditions: tuple[Condition, ...] = ()
    replica_statuses: dict[str, dict[str, Any]] = field(default_factory=dict)
    start_time: str | None = None
    completion_time: str | None = None
    last_reconcile_time: str | None = None


class KubeCluster(Resource, api="kubecluster.org/v1alpha1"):
    metadata: ClusterMetadata
    spec: ClusterSpec = field(default_factory=ClusterSpec)
    status: ClusterStatus = field(default_factory=ClusterStatus)


class ReplicaLabels(Fields):
    type: str = field(name=TYPE_LABEL, default="")
    index: str = field(name=INDEX_LABEL, default="")


class ReplicaMetadata(Metadata):
    labels: ReplicaLabels
    deletion_timestamp: str | None = None


class Waiting(Fields):
    reason: str = ""
    message: str = ""


class Terminated(Waiting):
    exit_code: int = 0


class ContainerState(Fields):
    waiting: Waiting | None = None
    terminated: Terminated | None = None


class ContainerStatus(Fields):
    name: str
    restart_count: int = 0
    state: ContainerState = field(default_factory=ContainerState)


class PodCondition(Fields):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class PodStatus(Fields):
    phase: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class PodSpec(Fields):
    node_name: str = ""


class Pod(Resource, api="v1"):
    metadata: ReplicaMetadata
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)


class Service(Resource, api="v1"):
    metadata: ReplicaMetadata


class ConfigMap(Resource, api="v1"):
    data: dict[str, str] = field(default_factory=dict)


class Secret(Resource, api="v1"):
    pass
