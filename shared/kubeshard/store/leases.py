"""A producer's membership. Producers that want the same watches split them evenly."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgpack
import msgspec

from kubeshard.fingerprint import fingerprint
from kubeshard.key import SEPARATOR
from kubeshard.store.inspection import WatchState
from kubeshard.store.scripts import Store


class Unfed(NamedTuple):
    """A view whose watch is held by a producer with other controllers."""

    watch: str
    view: str
    has_other_version: bool
    """The holder has the view's controller, with other views."""


class WatchLeases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.producer = secrets.token_hex(6)
        self._beat = 0
        self._requests_version = ""
        self._wanted: dict[str, object] = {}
        self._watches: set[str] = set()
        self._clusters: set[str] = set()
        self._dropped: set[str] = set()
        self._left: set[str] = set()
        self.requests: dict[str, bytes] = {}
        """The scope of each watch that passes have asked for."""
        self.unfed: list[Unfed] = []
        self.is_first = False
        """True in one producer at a time, which reports for the whole installation."""
        self.is_purging = False
        """Each renewal removes a little more of a cluster, controller or view that has gone."""

    def want(
        self,
        watches: Mapping[str, Sequence[str]],
        clusters: Collection[str] = (),
        barred: Collection[str] = (),
    ) -> None:
        """`watches` gives the views that each is to feed. A cluster that is left out has left.

        The watches in `barred` are left to other producers, and their data is kept.
        """
        names = sorted(watches)
        views = [sorted(watches[name]) for name in names]
        split = [view.split(SEPARATOR) for each in views for view in each]
        lanes = {cluster + SEPARATOR + view.partition("/")[0] for cluster, view in split}
        present = {*clusters, *(cluster for cluster, _ in split)}
        self._dropped = (self._dropped | self._watches) - set(names)
        self._left = (self._left | self._clusters) - present
        self._watches, self._clusters = set(names), present
        self._wanted = {
            "watches": names,
            "views": views,
            "group": fingerprint(repr([*views, *sorted(barred)])),
            "barred": dict.fromkeys(barred, True),
            "unbarred": len(names) - len(barred),
            "scopes": [*present, *(lane for lane in lanes if f"{SEPARATOR}_" not in lane)],
        }

    def renew(self, report: Sequence[WatchState] | None = None) -> dict[str, str] | None:
        """The watches held now, with their tokens. A new token means a new start.

        None if `requests` has changed: call `want`, and renew again.
        """
        self._beat += 1
        try:
            answer, *details = self._store.run(
                "share_watches",
                producer=self.producer,
                beat=self._beat,
                report=None if report is None else msgspec.msgpack.encode(report),
                requests=self._requests_version,
                dropped=list(self._dropped),
                left=list(self._left),
                **self._wanted,
            )
        except Exception:
            self.is_first = False
            raise
        if answer == b"requests":
            self._requests_version, stored = details[0].decode(), details[1]
            self.requests = {
                watch.decode(): msgpack.unpackb(request, raw=True)[1]
                for watch, request in zip(stored[::2], stored[1::2], strict=True)
            }
            return None
        held, unfed, first, purging = details
        self._dropped, self._left = set(), set()
        self.unfed = [Unfed(watch.decode(), view.decode(), bool(old)) for watch, view, old in unfed]
        self.is_first, self.is_purging = bool(first), bool(purging)
        return {watch.decode(): token.decode() for watch, token in held}

    def leave(self) -> None:
        self._store.run("share_watches", producer=self.producer, leaving=True)
