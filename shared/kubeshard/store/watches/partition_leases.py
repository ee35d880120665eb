"""A producer's hold on the watches of one partition."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import msgpack

from kubeshard.key import SEPARATOR
from kubeshard.store.connection import Store
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script
from kubeshard.store.watches.messages import MissingView, Share, WantedWatch

_SHARE = Script("watches.share", runs_when_full=True)


class PartitionLeases:
    """What Redis last said stands for as long as the partition does not answer."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._requests_version = ""
        self._scopes: list[str] = []
        self._clusters: set[str] = set()
        self._dropped: set[str] = set()
        """Watches that this producer has stopped wanting. Redis has yet to be told."""
        self._departed_clusters: set[str] = set()
        self._told: tuple[set[str], set[str]] = set(), set()
        """Those two, as the latest call has sent them."""
        self.wanted: list[WantedWatch] = []
        self.tokens: dict[str, str] = {}
        self.requests: dict[str, bytes] = {}
        self.missing_views: list[MissingView] = []
        self.with_unfilled_scopes: list[str] = []
        self.is_purging = False

    def want(self, wanted: Sequence[WantedWatch], clusters: Collection[str]) -> None:
        views = [view.split(SEPARATOR) for each in wanted for view in each.views]
        present = {*clusters, *(cluster for cluster, _ in views)}
        # The views that all controllers share have names with an underscore, and no subqueue.
        subqueues = {c + SEPARATOR + view.partition("/")[0] for c, view in views if view[0] != "_"}
        watches = {each.watch for each in wanted}
        self._dropped = (self._dropped | {each.watch for each in self.wanted}) - watches
        self._departed_clusters = (self._departed_clusters | self._clusters) - present
        self._clusters, self._scopes = present, [*present, *subqueues]
        self.wanted = list(wanted)
        self._keep(self.tokens)

    def renewal(
        self, producer: str, beat: int, groups: Mapping[str, str], share: int
    ) -> Callable[[], object]:
        """The call to Redis, which may be made on another thread. Give its reply to `note`."""
        self._told = self._dropped, self._departed_clusters
        return partial(
            self._store.run,
            _SHARE,
            producer=producer,
            beat=beat,
            groups=groups,
            share=share,
            watches=self.wanted,
            scopes=self._scopes,
            dropped=list(self._dropped),
            departed_clusters=list(self._departed_clusters),
            requests_version=self._requests_version,
        )

    def note(self, reply: object) -> bool:
        """Returns False if `requests` has changed, and the leases have not been renewed."""
        share = decode(Share, reply)
        if share.requests is not None:
            self._requests_version = share.requests_version
            self.requests = {each.watch: each.scope for each in share.requests}
            return False
        self._dropped = self._dropped - self._told[0]
        self._departed_clusters = self._departed_clusters - self._told[1]
        self.missing_views, self.is_purging = share.missing_views, share.has_more_to_remove
        self.with_unfilled_scopes = share.with_unfilled_scopes
        self._keep(msgpack.unpackb(share.held) or {})  # Lua packs an empty table as a list
        return True

    def _keep(self, tokens: Mapping[str, str]) -> None:
        allowed = (each.watch for each in self.wanted if not each.is_barred)
        self.tokens = {watch: tokens[watch] for watch in allowed if watch in tokens}
