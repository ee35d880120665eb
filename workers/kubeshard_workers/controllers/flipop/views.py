"""The views of FloatingIPPool and NodeDNSRecordSet."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from kubeshard import Fields, Metadata, Resource, field
from kubeshard.nodematch import Match
from kubeshard.providers import fqdn_of

API = "flipop.digitalocean.com/v1alpha1"
TAKE_OVER, PURCHASE = "kubeshard.dev/take-over", "kubeshard.dev/purchase"

_INVALID = "invalid dnsRecordSet specification"
_ZONE = re.compile(r"[\w-]+(\.[\w-]+)*\.?")
_LONGEST_NAME = 253
_POOL_TTL = 60


class Annotations(Fields):
    take_over: str = field(name=TAKE_OVER, default="")
    """Set by the user. The other annotations are written by the controllers."""
    holds: str | None = field(name="kubeshard.dev/holds", default=None)
    purchase: str | None = field(name=PURCHASE, default=None)
    published_for: str | None = field(name="kubeshard.dev/published-for", default=None)


class OwnMetadata(Metadata):
    creation_timestamp: str = ""
    generation: int = 0
    annotations: Annotations = field(default_factory=Annotations)


class Asset(NamedTuple):
    """A floating IP or a DNS name: what only one resource at a time may change."""

    provider: str
    name: str
    zone: str = ""
    """Empty for an address."""


class Target(Fields):
    provider: str = ""
    zone: str = ""
    record_name: str = ""
    ttl: int = 0

    @property
    def is_complete(self) -> bool:
        return bool(self.zone and self.record_name)

    @property
    def problem(self) -> str:
        """Why this target is invalid, or "" if it is valid."""
        zone, name = self.zone, self.record_name
        if not self.is_complete:
            return _INVALID
        if len(zone) > _LONGEST_NAME or not _ZONE.fullmatch(zone):
            return f"{_INVALID}: {zone[:70]!r} is neither a domain nor a zone's id"
        if len(name) > _LONGEST_NAME or " " in name or not name.isprintable():
            return f"{_INVALID}: {name[:70]!r} cannot name a record"
        return f"{_INVALID}: the ttl is negative" if self.ttl < 0 else ""

    @property
    def asset(self) -> Asset:
        return Asset(self.provider, self.record_name, fqdn_of(self.zone, "@"))


class PoolSpec(Fields):
    provider: str = ""
    region: str = ""
    ips: tuple[str, ...] = ()
    desired_ips: int = field(name="desiredIPs", default=0)
    assignment_cool_off_seconds: float = 0
    match: Match = field(default_factory=Match)
    dns_record_set: Target | None = None

    @property
    def in_use(self) -> list[str]:
        return list(dict.fromkeys(self.ips))[: self.desired_ips or None]

    @property
    def target(self) -> Target:
        """With its defaults filled in."""
        given = self.dns_record_set or Target()
        return replace(given, provider=given.provider or self.provider, ttl=given.ttl or _POOL_TTL)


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
    metadata: OwnMetadata
    spec: PoolSpec = field(default_factory=PoolSpec)
    status: PoolStatus = field(default_factory=PoolStatus)


class RecordSetSpec(Fields):
    provider: str = ""
    match: Match = field(default_factory=Match)
    dns_record_set: Target = field(default_factory=Target)
    address_type: str = ""

    @property
    def target(self) -> Target:
        """With its defaults filled in."""
        given = self.dns_record_set
        return replace(given, provider=given.provider or self.provider or "digitalocean")


class RecordSetStatus(Fields):
    state: str = ""
    error: str = ""


class NodeDNSRecordSet(Resource, api=API):
    metadata: OwnMetadata
    spec: RecordSetSpec = field(default_factory=RecordSetSpec)
    status: RecordSetStatus = field(default_factory=RecordSetStatus)


OwnResource = FloatingIPPool | NodeDNSRecordSet
