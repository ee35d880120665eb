"""What a provider of floating IPs or DNS records implements, and what it can use."""

from kubeshard.providers.errors import (
    AssignmentFailed,
    InProgress,
    NodeInUse,
    NotFound,
    Postponed,
    ProviderError,
)
from kubeshard.providers.names import fqdn_of
from kubeshard.providers.protocols import DNSProvider, IPProvider, Session, find_provider
from kubeshard.providers.record_set import ARecord, Changes, changes_for

__all__ = [
    "ARecord",
    "AssignmentFailed",
    "Changes",
    "DNSProvider",
    "IPProvider",
    "InProgress",
    "NodeInUse",
    "NotFound",
    "Postponed",
    "ProviderError",
    "Session",
    "changes_for",
    "find_provider",
    "fqdn_of",
]
