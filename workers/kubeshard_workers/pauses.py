"""Keeps a worker from claiming the keys of what has been paused."""

import contextlib
import threading
from collections.abc import Callable

from kubeshard.errors import RedisUnavailable
from kubeshard.key import scoped
from kubeshard.log import log
from kubeshard.store.connection import Store
from kubeshard.store.fleet.pauses import Pause, is_paused, stored_pauses, suspension
from kubeshard.store.workqueue.queue import Reach

_READ_EVERY = 1
_UNKNOWN = [Pause("", "")]  # a new worker must not slip in a pass before it has read the pauses


class Pauses:
    """It stands between the identity check and the work queue, and narrows the worker's reach."""

    def __init__(self, store: Store, on_change: Callable[[Reach], None]) -> None:
        self._store = store
        self._on_change = on_change
        self._reach = Reach({})
        self._found = _UNKNOWN
        self._publishing = threading.Lock()

    def is_suspended(self) -> bool:
        """Whether everything is known to be paused."""
        return self._found is not _UNKNOWN and is_paused(self._found, "", "")

    def set_reach(self, reach: Reach) -> None:
        self._reach = reach
        self._publish()

    def run(self, stopping: threading.Event) -> None:
        suspended: list[Pause] = []
        stored, logged, wait = self._found, set[str](), 0
        while not stopping.wait(wait):
            wait = _READ_EVERY
            # On a Redis Cluster the two may be on different primaries. While one is away, what was
            # last read from it still holds. The dispatcher reports the outage.
            with contextlib.suppress(RedisUnavailable):
                suspended = suspension(self._store)
            with contextlib.suppress(RedisUnavailable):
                stored = stored_pauses(self._store)
            before, self._found = self._found, suspended + stored if suspended else stored
            if _names(before) != _names(self._found):
                self._publish()
            if stored is not _UNKNOWN:
                logged = _log_changes(logged, set(map(str, self._found)))

    def _publish(self) -> None:
        with self._publishing:
            reach = self._reach
            self._on_change(reach._replace(barred=[*reach.barred, *_names(self._found)]))


def _names(found: list[Pause]) -> list[str]:
    return [scoped(each.cluster, each.controller) for each in found]


def _log_changes(before: set[str], now: set[str]) -> set[str]:
    for what in sorted(before ^ now):
        log.info(f"the pause of {what} has {'begun' if what in now else 'ended'}")
    return now
