"""Takes a census: what each pool and record set in every cluster asks for, and what it holds.

The census is read from the API servers, because the cache in Redis lags and can be lost. To keep
that cheap, a worker's passes share their listings, only metadata is listed, and a resource is read
in full only when it has changed.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Self

import msgspec

from kubeshard import ApiError, Context, KubeshardError
from kubeshard.nodematch import Node
from kubeshard_workers.controllers.flipop.notes import Purchase, holdings_of, purchase_of
from kubeshard_workers.controllers.flipop.options import OPTIONS, may_use_zone
from kubeshard_workers.controllers.flipop.views import (
    Asset,
    FloatingIPPool,
    NodeDNSRecordSet,
    OwnResource,
)

_PATIENCE = 2  # seconds to wait for a cluster other than the key's own
_READ_ONE_BY_ONE = 8


class Claimant(NamedTuple):
    """A pool or record set in the census. Claimants sort oldest first, with ties broken by name."""

    created: str
    cluster: str
    kind: str
    full_name: str
    uid: str
    version: str
    wants: frozenset[Asset]
    holds: frozenset[Asset]
    listed: frozenset[str]
    """All of a pool's addresses, in use or not."""
    purchase: Purchase | None
    error: str

    @classmethod
    def of(cls, cluster: str, obj: OwnResource) -> Self:
        metadata, target = obj.metadata, obj.spec.target
        wants, listed = set(), frozenset[str]()
        if isinstance(obj, FloatingIPPool):
            listed = frozenset(obj.spec.ips[: OPTIONS.max_pool_ips])
            wants = {Asset(obj.spec.provider, ip) for ip in obj.spec.in_use if ip in listed}
        if not target.problem and may_use_zone(cluster, metadata.namespace, target.zone):
            wants.add(target.asset)
        return cls(
            metadata.creation_timestamp,
            cluster,
            obj.__kind__,
            metadata.full_name,
            metadata.uid,
            metadata.resource_version,
            frozenset(wants),
            frozenset(wants.intersection(holdings_of(metadata))),
            listed,
            purchase_of(metadata),
            obj.status.error,
        )

    def __str__(self) -> str:
        return f"{self.kind} {self.full_name} in cluster {self.cluster}"


class Census(NamedTuple):
    others: list[Claimant]
    """The oldest first."""
    unread: dict[str, str]
    """The clusters that could not be read, each with the reason."""


class _Listing:
    """One cluster's resources, as this worker last read them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.began = -math.inf
        """When the last complete reading began."""
        self.by_uid: dict[str, Claimant] = {}
        self.trouble = ""
        self.busy_since = math.inf

    def refresh(self, ctx: Context, cluster: str, since: float, patience: float = -1) -> None:
        if not self._lock.acquire(timeout=patience):
            return
        try:
            if self.began < since:
                self.busy_since, self.trouble = time.monotonic(), ""
                kinds = FloatingIPPool, NodeDNSRecordSet
                found = (each for kind in kinds for each in self._read(ctx, cluster, kind))
                self.by_uid = {each.uid: each for each in found}
                self.began = self.busy_since
        except (KubeshardError, msgspec.DecodeError) as error:
            self.trouble = str(error)
        finally:
            self.busy_since = math.inf
            self._lock.release()

    def _read(self, ctx: Context, cluster: str, kind: type[OwnResource]) -> Iterator[Claimant]:
        client, unchanged, changed = ctx.client(cluster), [], []
        try:
            for metadata in (item["metadata"] for item in client.list(kind, whole=False)):
                known = self.by_uid.get(metadata["uid"])
                if known and known.version == metadata["resourceVersion"]:
                    unchanged.append(known)
                else:
                    changed.append(f"{metadata['namespace']}/{metadata['name']}")
        except ApiError as error:
            if error.reason != "NotServed":
                raise
            # A 404 normally means that the cluster lacks the CRD, but it could come from a proxy.
            # Every cluster serves nodes, so this request raises if the proxy is at fault.
            client.has_any(Node)
            return
        manifests: Iterator[dict[str, Any]]
        if len(changed) > _READ_ONE_BY_ONE:
            manifests = client.list(kind)
        else:
            manifests = filter(None, (client.get(kind, name) for name in changed))
            yield from unchanged
        for manifest in manifests:
            # No pass can act on an undecodable resource either.
            with suppress(msgspec.ValidationError):
                yield Claimant.of(cluster, kind.from_dict(manifest))


_listings: dict[str, _Listing] = {}


def take_census(ctx: Context, uid: str, max_age: float = 0, after: Census | None = None) -> Census:
    """All resources but the one with that UID, as they were at most `max_age` seconds ago.

    A cluster that is slow or down is left out, so that it does not delay the keys of other
    clusters. `after` is an earlier census of this pass. A cluster that was left out of that one is
    not waited for a second time.
    """
    now, home, unread = time.monotonic(), ctx.key.cluster, dict(after.unread if after else {})
    since = now - max_age
    for left in set(_listings).difference(ctx.clusters):
        _listings.pop(left, None)
    listings = {
        name: _listings.setdefault(name, _Listing()) for name in ctx.clusters if name not in unread
    }
    threads = [
        threading.Thread(target=listing.refresh, args=(ctx, name, since, _PATIENCE), daemon=True)
        for name, listing in listings.items()
        if name != home and listing.began < since and listing.busy_since > now - _PATIENCE
    ]
    with ctx.outside():  # so that the wait holds up no other key
        for thread in threads:
            thread.start()
        if home in listings:
            listings[home].refresh(ctx, home, since)
        for thread in threads:
            thread.join(now + _PATIENCE - time.monotonic())
    others: list[Claimant] = []
    for name, listing in listings.items():
        if listing.began < since:
            unread[name] = listing.trouble or f"cluster {name} has not answered in {_PATIENCE} s"
        else:
            others += (each for each in listing.by_uid.values() if each.uid != uid)
    return Census(sorted(others), unread)
