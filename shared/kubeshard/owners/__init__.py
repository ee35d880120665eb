"""Which workload an object belongs to: its topmost controller that is well-known or scalable."""

from kubeshard.owners.cached import CACHE, PERMITS, owners_for
from kubeshard.owners.errors import (
    InvalidKey,
    NodeInvalidOwner,
    OwnerError,
    OwnerLookupFailed,
    OwnerNotFound,
    OwnershipCycle,
)
from kubeshard.owners.keys import Hop, Lookup, OwnedMetadata, OwnerFetcher, OwnerKey
from kubeshard.owners.walk import Owners

__all__ = [
    "CACHE",
    "PERMITS",
    "Hop",
    "InvalidKey",
    "Lookup",
    "NodeInvalidOwner",
    "OwnedMetadata",
    "OwnerError",
    "OwnerFetcher",
    "OwnerKey",
    "OwnerLookupFailed",
    "OwnerNotFound",
    "Owners",
    "OwnershipCycle",
    "owners_for",
]
