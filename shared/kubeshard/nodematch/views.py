"""The views of nodes and pods. They omit heartbeat times, so a heartbeat triggers no pass."""

from msgspec import field

from kubeshard.api.resource import Fields, Metadata, Resource

RESERVED_IP = "flipop.digitalocean.com/ipv4-reserved-ip"
"""The annotation that names a node's floating IP."""


class Condition(Fields):
    type: str = ""
    status: str = ""


class Taint(Fields):
    key: str = ""
    value: str = ""
    effect: str = ""


class Address(Fields):
    type: str = ""
    address: str = ""


class MetadataWithDeletion(Metadata):
    deletion_timestamp: str | None = None


class NodeMetadata(MetadataWithDeletion):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class NodeSpec(Fields):
    provider_id: str = field(name="providerID", default="")
    taints: tuple[Taint, ...] = ()


class NodeStatus(Fields):
    conditions: tuple[Condition, ...] = ()
    addresses: tuple[Address, ...] = ()


class Node(Resource, api="v1"):
    metadata: NodeMetadata
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class PodSpec(Fields):
    node_name: str = ""


class PodStatus(Fields):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()


class Pod(Resource, api="v1"):
    metadata: MetadataWithDeletion
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)
