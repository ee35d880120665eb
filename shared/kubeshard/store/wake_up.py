"""Wakes an idle worker when keys fall due in a partition of a Redis Cluster.

A worker can block on the keys of only one slot, and a script can write to only its own. So on a
Cluster, workers wait on keys of the fleet. A script returns a notice, and its caller passes it on.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kubeshard.key import SEPARATOR
from kubeshard.store import keys, partitions
from kubeshard.store.messages import KEYS_DUE, SHARD_NEEDS_WORKERS, Notice, decode
from kubeshard.store.redis_errors import ANY_ERROR
from kubeshard.store.topology import Topology


class WakeUps:
    """They are sent from a thread, so that the caller never waits for the fleet's primary."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._sender = ThreadPoolExecutor(1, "wake-ups")
        self._lock = threading.Lock()
        self._unsent: set[tuple[str, str]] = set()

    def send(self, prefix: str, notices: list[Any]) -> list[Any]:
        """Takes a script's notices, and returns those that are for RQ."""
        decoded = decode(list[Notice], notices)
        wanted = {
            (keys.ACTIVE_PARTITIONS.name(each.shard, each.key.partition(SEPARATOR)[2]), prefix)
            for each in decoded
            if each.kind in (KEYS_DUE, SHARD_NEEDS_WORKERS)
        }
        with self._lock, contextlib.suppress(RuntimeError):  # raised once Python is exiting
            if wanted and not self._unsent:
                self._sender.submit(self._deliver)
            self._unsent |= wanted
        return [raw for raw, each in zip(notices, decoded, strict=True) if each.kind != KEYS_DUE]

    def _deliver(self) -> None:
        with self._lock:
            unsent, self._unsent = self._unsent, set()
        commands = [("ZADD", name, "NX", 0, prefix) for name, prefix in unsent]
        # No work depends on this. `workqueue/partitioned_queue.py` says what else there is.
        with contextlib.suppress(*ANY_ERROR):
            self._topology.send(partitions.slot_of(keys.Area.FLEET.value), commands)
