"""Wakes an idle worker when keys fall due in a partition of a Redis Cluster.

A worker can block on the keys of only one slot, and a script can write to only its own. So on a
Cluster, workers wait on keys of the fleet. A script returns a notice, and its caller passes it on.
All wake-ups go through one primary, so both sides gather them when they come close together.
"""

import contextlib
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kubeshard.key import SEPARATOR
from kubeshard.store import keys, partitions
from kubeshard.store.messages import KEYS_DUE, SHARD_NEEDS_WORKERS, Notice, decode
from kubeshard.store.redis_errors import ANY_ERROR
from kubeshard.store.topology import Topology

_GATHER_FOR = 0.01
# An RQ job cannot say which partition it is about, so on a Cluster it only shows the shard as busy.
_RQ_JOB_EVERY = 5


class WakeUps:
    """They are sent from a thread, so that the caller never waits for the fleet's primary."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._sender = ThreadPoolExecutor(1, "wake-ups")
        self._lock = threading.Lock()
        self._unsent: set[tuple[str, str]] = set()
        self._sent_at = self._heard_at = 0.0
        self._is_dense = False
        self._job_asked_at: dict[int, float] = {}

    def send(self, prefix: str, notices: list[Any]) -> list[Any]:
        """Takes a script's notices, and returns those that are for RQ."""
        decoded = decode(list[Notice], notices)
        wanted = {
            (keys.FLEET_WAKE_UP.name(each.shard, each.key.partition(SEPARATOR)[2]), prefix)
            for each in decoded
            if each.kind in (KEYS_DUE, SHARD_NEEDS_WORKERS)
        }
        with self._lock, contextlib.suppress(RuntimeError):  # raised once Python is exiting
            if wanted and not self._unsent:
                self._sender.submit(self._deliver)
            self._unsent |= wanted
        return [raw for raw, each in zip(notices, decoded, strict=True) if self._is_for_rq(each)]

    def receive(self, lists: Mapping[str, int], timeout: float) -> list[tuple[str, int]]:
        """Waits on `lists`, which gives the shard of each. Returns prefixes with their shards.

        Only one thread may call this. It raises the errors of redis-py.
        """
        if self._is_dense:
            time.sleep(_GATHER_FOR)
            commands = [("ZPOPMIN", name, partitions.PARTITIONS) for name in lists]
            replies = zip(
                lists.values(), self._topology.send(partitions.FLEET_SLOT, commands), strict=True
            )
            found = [(each.decode(), shard) for shard, popped in replies for each in popped[::2]]
            self._is_dense = len(found) > 1
            return found
        [popped] = self._topology.send(partitions.FLEET_SLOT, [("BZPOPMIN", *lists, timeout)])
        if not popped:
            return []
        before, self._heard_at = self._heard_at, time.monotonic()
        self._is_dense = self._heard_at - before < _GATHER_FOR / 4
        return [(popped[1].decode(), lists[popped[0].decode()])]

    def _is_for_rq(self, notice: Notice) -> bool:
        if notice.kind != SHARD_NEEDS_WORKERS:
            return notice.kind != KEYS_DUE
        now = time.monotonic()
        if is_due := now - self._job_asked_at.get(notice.shard, 0) > _RQ_JOB_EVERY:
            self._job_asked_at[notice.shard] = now
        return is_due

    def _deliver(self) -> None:
        time.sleep(max(0, self._sent_at + _GATHER_FOR - time.monotonic()))
        with self._lock:
            unsent, self._unsent = self._unsent, set()
        self._sent_at = time.monotonic()
        commands = [("ZADD", name, "NX", 0, prefix) for name, prefix in unsent]
        # No work depends on this. `workqueue/partitioned_queue.py` says what else there is.
        with contextlib.suppress(*ANY_ERROR):
            self._topology.send(partitions.FLEET_SLOT, commands)
