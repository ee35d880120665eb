"""A producer's hold on its watches. Producers that want the same watches split them evenly."""

import math
import secrets
from collections.abc import Collection, Mapping, Sequence

from kubeshard.api.fingerprint import fingerprint
from kubeshard.key import SEPARATOR
from kubeshard.store.connection import Store
from kubeshard.store.fleet import producers
from kubeshard.store.fleet.reports import WatchState
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script
from kubeshard.store.watches.messages import MissingView, Share, WantedWatch

_SHARE = Script("watches.share", runs_when_full=True)


class WatchLeases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.producer = secrets.token_hex(6)
        self._beat = 0
        self._requests_version = ""
        self._wanted: list[WantedWatch] = []
        self._group = ""
        self._scopes: list[str] = []
        self._clusters: set[str] = set()
        self._dropped: set[str] = set()
        """Watches that this producer has stopped wanting. Redis has yet to be told."""
        self._departed_clusters: set[str] = set()
        self.requests: dict[str, bytes] = {}
        """The scope of each watch that passes have asked for."""
        self.missing_views: list[MissingView] = []
        self.is_first = False
        """True in one producer at a time, which reports the metrics of the whole installation."""
        self.is_purging = False
        """Each renewal removes a little more of a cluster, controller or view that has gone."""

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
        views = [view.split(SEPARATOR) for each in watches.values() for view in each]
        present = {*clusters, *(cluster for cluster, _ in views)}
        # The views that all controllers share have names with an underscore, and no subqueue.
        subqueues = {c + SEPARATOR + view.partition("/")[0] for c, view in views if view[0] != "_"}
        self._dropped = (self._dropped | {each.watch for each in self._wanted}) - watches.keys()
        self._departed_clusters = (self._departed_clusters | self._clusters) - present
        self._clusters, self._scopes = present, [*present, *subqueues]
        self._wanted = [WantedWatch(w, sorted(watches[w]), w in barred) for w in sorted(watches)]
        self._group = fingerprint(repr(self._wanted))

    def renew(self, report: Sequence[WatchState] | None = None) -> dict[str, str] | None:
        """Returns the watches that are held now, each with its token.

        A watch whose token has changed must be started afresh. The result is None if `requests`
        has changed: call `want` with that in mind, and then renew again.
        """
        self._beat += 1
        try:
            groups = producers.heartbeat(self._store, self.producer, self._group, report)
            reply = self._store.run(
                _SHARE,
                producer=self.producer,
                beat=self._beat,
                groups=groups,
                share=self._share(groups),
                watches=self._wanted,
                scopes=self._scopes,
                dropped=list(self._dropped),
                departed_clusters=list(self._departed_clusters),
                requests_version=self._requests_version,
            )
        except Exception:
            self.is_first = False
            raise
        share = decode(Share, reply)
        if share.requests is not None:
            self._requests_version = share.requests_version
            self.requests = {each.watch: each.scope for each in share.requests}
            return None
        self._dropped, self._departed_clusters = set(), set()
        self.missing_views, self.is_purging = share.missing_views, share.has_more_to_remove
        self.is_first = self.producer == min(groups)
        return {each.watch: each.token for each in share.held}

    def leave(self) -> None:
        """Lets other producers take this one's watches at once."""
        producers.leave(self._store, self.producer)

    def _share(self, groups: Mapping[str, str]) -> int:
        """How many watches to hold. The shares of one group add up to exactly its watches."""
        peers = sorted(name for name, group in groups.items() if group == self._group)
        watches = sum(not each.is_barred for each in self._wanted)
        return math.ceil((watches - peers.index(self.producer)) / len(peers))
