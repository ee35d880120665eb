"""Decides which clusters a producer may read, when producers' kubeconfigs disagree about a name.

If `prod` led two producers to different clusters, the cache would mix their objects. So at each
heartbeat, a producer sends Redis a bid: the name, and the identity of the cluster that it finds
under that name. The name stays with the cluster that has had it longest, as long as a live producer
reads that cluster. When none has for one lease period, another cluster can take the name, which is
how a rebuilt cluster takes over.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from kubeshard.errors import KubeshardError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.identity import Identity, IdentityReader
from kubeshard.log import RecurringErrors
from kubeshard.store.connection import Store
from kubeshard.store.fleet.cluster_names import hold_names
from kubeshard.store.fleet.messages import Bid, Standing
from kubeshard.store.timing import LEASE

_REREAD_IN_A_DISPUTE = 2
_NEVER = -1


@dataclass
class _Name:
    """What this producer knows about one cluster name."""

    reader: IdentityReader
    identity: Identity | None = None
    """Survives the new `reader` that new credentials bring, so that they interrupt no watch."""
    since: int = 0
    may_read: bool = False
    heard_at: int | None = None
    """While our bid is rejected: when Redis last accepted another producer's bid for the name."""
    silent_since: float = 0
    """When this producer saw `heard_at` change."""

    def bid(self, name: str, now: float) -> Bid:
        found = self.reader.found or self.identity
        if found and self.identity and found.uid != self.identity.uid:
            self.since = 0
        self.identity = found
        if self.heard_at is None:
            outwaited = 0  # a name that nobody has had is taken at once
        else:
            outwaited = self.heard_at if now - self.silent_since > LEASE else _NEVER
        uid, level = found[:2] if found else ("", "")
        is_fresh = now - self.reader.read_at < _REREAD_IN_A_DISPUTE
        return Bid(name, uid, level, self.since, is_fresh, outwaited)


class Tenure:
    def __init__(self, store: Store, recurring_errors: RecurringErrors) -> None:
        self._store = store
        self._departed: set[str] = set()
        self._recurring_errors = recurring_errors
        self._names: dict[str, _Name] = {}
        self._renewed_at = 0.0
        self.starting: list[str] = []
        """The clusters that were added just now, and whose identity has not been read yet."""

    def renew(self, clusters: Mapping[str, Cluster]) -> dict[str, Cluster]:
        """Returns the clusters that this producer may read."""
        self._follow(clusters)
        now = time.monotonic()
        # We could not reach Redis for a while. Perhaps the other producers could not either, so
        # their silence proves nothing. Start timing it again.
        if now - self._renewed_at > LEASE / 2:
            for each in self._names.values():
                each.silent_since = now
        self.starting = [
            name
            for name, each in self._names.items()
            if each.reader.is_starting and not each.identity
        ]
        bids = [each.bid(name, now) for name, each in self._names.items()]
        for bid, standing in zip(bids, hold_names(self._store, bids, self._departed), strict=True):
            self._note(bid.cluster, standing, now)
        self._renewed_at, self._departed = now, set()
        return {name: clusters[name] for name, each in self._names.items() if each.may_read}

    def _follow(self, clusters: Mapping[str, Cluster]) -> None:
        for name in self._names.keys() - clusters.keys():
            del self._names[name]
            self._departed.add(name)
            self._recurring_errors.forget(("tenure", name))
        for name, cluster in clusters.items():
            if not (each := self._names.get(name)) or each.reader.cluster is not cluster:
                reader = IdentityReader(cluster, lambda: None, both=True)
                each = self._names.setdefault(name, _Name(reader))
                each.reader = reader
            if each.reader.found and cluster.last_uid != each.reader.found.uid:
                each.reader.refresh(0)  # a watch has read a different UID, so check at once
            else:
                each.reader.refresh()

    def _note(self, name: str, standing: Standing, now: float) -> None:
        each = self._names[name]
        if each.identity and (standing.contested or not standing.since):
            each.reader.refresh(_REREAD_IN_A_DISPUTE)
        # A cluster that no producer reaches still needs its watches held, to report the outage.
        is_left_to_us = not (each.identity or standing.is_held or name in self.starting)
        each.may_read = bool(standing.since) or is_left_to_us
        if each.may_read:
            each.since, each.heard_at = standing.since, None
            self._recurring_errors.clear(("tenure", name), cluster=name)
        elif standing.heard_at != each.heard_at and name not in self.starting:
            # `heard_at` has advanced, so the producer that holds the name is alive.
            if each.heard_at is not None and standing.heard_at:
                self._report(name, each)
            each.heard_at, each.silent_since = standing.heard_at, now

    def _report(self, name: str, each: _Name) -> None:
        if each.identity:
            problem = (
                f"a producer is refused the cluster {name}: its {name}, at {each.identity.server}, "
                "is another cluster than the one that an earlier producer reads under that name, "
                "or their --namespaces differ. Correct its kubeconfig or its settings, or stop the "
                "earlier producers if the change is meant."
            )
        else:
            problem = (
                f"a producer leaves the cluster {name} to the others, as it cannot tell which "
                f"cluster it has under that name: {each.reader.error or 'there is no answer yet.'}"
            )
        self._recurring_errors.report_in_status(
            ("tenure", name), KubeshardError(problem), cluster=name
        )
