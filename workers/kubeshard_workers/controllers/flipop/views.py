"""The two resources."""

from kubeshard import Fields, Resource, field
from kubeshard.nodematch import Match

API = "flipop.digitalocean.com/v1alpha1"


class Target(Fields):
    provider: str = ""
    zone: str = ""
    record_name: str = ""
    ttl: int = 0


class PoolSpec(Fields):
    provider: str = ""
    region: str = ""
    ips: tuple[str, ...] = ()
    desired_ips: int = field(name="desiredIPs", default=0)
    assignment_cool_off_seconds: float = 0
    match: Match = field(default_factory=Match)
    dns_record_set: Target | None = None


class AddressStatus(Fields, omit_defaults=True):
    state: str = ""
    node_name: str = ""
    provider_id: str = field(name="providerID", default="")
    error: str = ""


class PoolStatus(Fields):
    ips: dict[str, AddressStatus] = field(default_factory=dict)
    assignable_nodes: tuple[str, ...] = ()
    node_errors: tuple[str, ...] = ()
    error: str = ""


class FloatingIPPool(Resource, api=API):
    spec: PoolSpec = field(default_factory=PoolSpec)
    status: PoolStatus = field(default_factory=PoolStatus)


class RecordSetSpec(Fields):
    provider: str = ""
    match: Match = field(default_factory=Match)
    dns_record_set: Target = field(default_factory=Target)
    address_type: str = ""


class RecordSetStatus(Fields):
    state: str = ""
    error: str = ""


class NodeDNSRecordSet(Resource, api=API):
    spec: RecordSetSpec = field(default_factory=RecordSetSpec)
    status: RecordSetStatus = field(default_factory=RecordSetStatus)
