"""Limits how many passes over large objects a worker runs at once.

Decoded, a megabyte of labels takes tens of megabytes, so a worker that gave all its threads to
such keys would run out of memory. A key that finds no room goes back to the queue for a moment,
which leaves its thread to other keys.
"""

import gc
import random
import threading
from collections import Counter

_PER_CLUSTER = 3 << 20
_PER_WORKER = 2 * _PER_CLUSTER
_COLLECT_FROM = 512 << 10


def retry_delay_ms() -> int:
    """Spread out, so that the keys that wait do not all come back together."""
    return random.randint(100, 500)


class LargePasses:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: Counter[str] = Counter()
        """Bytes by cluster."""

    def admit(self, cluster: str, size: int) -> bool:
        """Whether the pass may start. Any room admits any size, so that no key waits for ever."""
        with self._lock:
            # A cluster counts for no more than its own limit, so one huge key cannot block the
            # others.
            in_all = sum(min(each, _PER_CLUSTER) for each in self._running.values())
            if self._running[cluster] >= _PER_CLUSTER or in_all >= _PER_WORKER:
                return False
            self._running[cluster] += size
            return True

    def release(self, cluster: str, size: int) -> None:
        if size >= _COLLECT_FROM:
            # An error's traceback keeps the pass's objects in a reference cycle. Python collects
            # cycles by their number and not by their size, which would be far too late.
            gc.collect()
        with self._lock:
            self._running -= Counter({cluster: size})
