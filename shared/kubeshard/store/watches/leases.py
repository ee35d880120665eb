"""A producer's hold on its watches. Producers that want the same watches split them evenly."""

from collections.abc import Callable, Collection, Mapping, Sequence

from kubeshard.api.fingerprint import fingerprint
from kubeshard.store.connection import Store
from kubeshard.store.fleet import producers
from kubeshard.store.fleet.process_name import new_process_name
from kubeshard.store.fleet.reports import WatchState
from kubeshard.store.visits import Visits
from kubeshard.store.watches.messages import MissingView, WantedWatch
from kubeshard.store.watches.partition_leases import PartitionLeases


class WatchLeases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.producer = new_process_name()
        self._beat = 0
        self._group = ""
        self._partitions: dict[Store, PartitionLeases] = {}
        self._served: set[Store] = set()
        """The partitions that have had one of this producer's clusters."""
        self._visits: Visits[object] = Visits()
        self.is_first = False
        """True in one producer at a time, which reports the metrics of the whole installation."""

    @property
    def requests(self) -> dict[str, bytes]:
        """The `AskedKind` of each watch that the scopes of `ctx.watch` need."""
        return {
            w: scope for each in self._partitions.values() for w, scope in each.requests.items()
        }

    @property
    def missing_views(self) -> list[MissingView]:
        return [view for each in self._partitions.values() for view in each.missing_views]

    @property
    def with_unfilled_scopes(self) -> set[str]:
        """The held watches of `ctx.watch` that have scopes to fill or to empty."""
        return {w for each in self._partitions.values() for w in each.with_unfilled_scopes}

    @property
    def is_purging(self) -> bool:
        """Each renewal removes a little more of a cluster, controller or view that has gone."""
        return any(each.is_purging for each in self._partitions.values())

    def want(
        self,
        watches: Mapping[str, Sequence[str]],
        clusters: Collection[str] = (),
        barred: Collection[str] = (),
    ) -> None:
        """`watches` gives the views that each watch is to fill.

        A cluster that was given before, and is now left out, has its data removed. The watches in
        `barred` are left to other producers, but their data is kept.
        """
        names, present = map(self._store.by_partition, (sorted(watches), clusters))
        for partition, leases in self._all_partitions().items():
            here = names.get(partition, ())
            wanted = [WantedWatch(w, sorted(watches[w]), w in barred) for w in here]
            leases.want(wanted, present.get(partition, ()))
        self._served |= {*names, *present}
        self._group = fingerprint(repr([each.wanted for each in self._partitions.values()]))

    def renew(self, report: Sequence[WatchState] | None = None) -> dict[str, str] | None:
        """Returns the watches that are held now, each with its token.

        A watch whose token has changed must be started afresh. The result is None if `requests`
        has changed: call `want` with that in mind, and then renew again.
        """
        self._beat += 1
        try:
            groups = producers.heartbeat(self._store, self.producer, self._group, report)
            replies = self._visits.make(self._renewals(groups))
        except Exception:
            self.is_first = False
            raise
        renewed = [self._partitions[each].note(reply) for each, reply in replies.items() if reply]
        if not all(renewed):
            return None
        self.is_first = self.producer == min(groups)
        return {w: token for each in self._partitions.values() for w, token in each.tokens.items()}

    def leave(self) -> None:
        """Lets other producers take this one's watches at once."""
        producers.leave(self._store, self.producer)

    def _all_partitions(self) -> dict[Store, PartitionLeases]:
        if not self._partitions:
            self._partitions = {each: PartitionLeases(each) for each in self._store.partitions()}
        return self._partitions

    def _renewals(self, groups: Mapping[str, str]) -> dict[Store, Callable[[], object]]:
        peers = sorted(name for name, group in groups.items() if group == self._group)
        rank, dealt, calls = peers.index(self.producer), 0, {}
        for index, (partition, leases) in enumerate(self._all_partitions().items()):
            # The watches of all partitions are dealt to the peers like cards, so the shares add up
            # to exactly the watches, and differ by one at most.
            cards = range(dealt, dealt := dealt + sum(not each.is_barred for each in leases.wanted))
            share = sum(card % len(peers) == rank for card in cards)
            # Any partition may hold what a cluster has left behind, so each gets a turn.
            has_turn = index == self._beat % len(self._partitions) or leases.is_purging
            if (partition in self._served or has_turn) and self._visits.is_free(partition):
                calls[partition] = leases.renewal(self.producer, self._beat, groups, share)
        return calls
