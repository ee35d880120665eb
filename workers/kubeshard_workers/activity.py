"""Counts a worker's passes between two heartbeats, for the dashboard's charts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kubeshard.store.fleet.messages import Tally


class _Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passes = self._errors = self._waited_ms = 0

    def count(self, waited: float, *, failed: bool) -> None:
        with self._lock:
            self._passes += 1
            self._errors += failed
            self._waited_ms += int(1000 * waited + 0.5)

    @contextmanager
    def reporting(self) -> Iterator[Tally | None]:
        """Gives what has not been reported, if anything. It is given again if the block raises."""
        with self._lock:
            tally = Tally(self._passes, self._errors, self._waited_ms)
        yield tally if tally.passes else None
        with self._lock:
            self._passes -= tally.passes
            self._errors -= tally.errors
            self._waited_ms -= tally.waited_ms


METER = _Meter()
