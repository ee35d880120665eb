"""The arguments and results of an owner lookup."""

from typing import Literal, NamedTuple, Protocol

from kubeshard.api.resource import Metadata, OwnerReference


class OwnerKey(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str = ""
    """If set, an object of this name with another UID counts as missing. Empty in results."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.full_name}"


class OwnedMetadata(Metadata):
    """Metadata for a view whose owner is to be looked up."""

    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def parent(self) -> OwnerKey | None:
        for owner in self.owner_references:
            if owner.controller:
                return OwnerKey(
                    owner.api_version, owner.kind, self.namespace, owner.name, owner.uid
                )
        return None


Role = Literal["well-known", "scalable", "other"]


class Hop(NamedTuple):
    key: OwnerKey
    uid: str
    """Empty if the object could not be read."""
    role: Role


class Lookup(NamedTuple):
    owner: OwnerKey | None
    chain: list[Hop]
    """From the starting key upwards."""
    complete: bool
    """False if reading the last object in the chain was forbidden, so it may have more owners."""


class OwnerFetcher(Protocol):
    def top_owner(self, key: OwnerKey | None) -> OwnerKey | None:
        """Returns the topmost well-known or scalable owner, or None. May raise `OwnerError`."""
