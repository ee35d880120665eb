"""The state of the whole installation, for `status` and the metrics.

Reading it takes no longer with many keys than with few, since it counts keys and shows a sample.
"""

from collections.abc import Sequence

import msgspec

from kubeshard.key import SEPARATOR, Key, scoped
from kubeshard.store.connection import Store
from kubeshard.store.fleet.messages import FleetOverview, Registration
from kubeshard.store.fleet.reports import (
    FAILING,
    FOLLOWING,
    LISTING,
    Serving,
    WatchState,
    decode_details,
)
from kubeshard.store.inspection.messages import PartitionOverview, Size, UnwellKey
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

_READ_FLEET = Script("inspection.read_fleet", runs_when_full=True)
_READ_PARTITION = Script("inspection.read_partition", runs_when_full=True)


class WorkerState(Serving):
    name: str
    controllers: Sequence[str]
    shards: Sequence[int]


class FailingKey(msgspec.Struct):
    cluster: str
    controller: str
    name: str
    failures: int
    error: str


class CacheSize(msgspec.Struct):
    """What one view holds of one namespace."""

    cluster: str
    controller: str
    kind: str
    namespace: str
    size: int


class Memory(msgspec.Struct):
    """Redis's, in bytes. A limit of 0 is none."""

    used: int
    limit: int
    is_full: bool
    largest: list[CacheSize]


class Overview(msgspec.Struct):
    problems: list[str]
    """What live processes report, and no watch or key shows."""
    producers: int
    watches: list[WatchState]
    workers: list[WorkerState]
    claims_in: float
    """Seconds until workers may claim keys again, after Redis has lost data or been away."""
    running: int
    pending_writes: int
    longest_write_wait: float
    """Seconds for which the cache has failed to show some write."""
    failing: int
    failing_keys: list[FailingKey]
    """The worst first, of a sample of at most 500."""
    stopped: int
    stopped_keys: list[FailingKey]
    """A sample of those that a `TerminalError` has stopped."""
    blamed_keys: list[FailingKey]
    """Those that kill their workers."""
    memory: Memory

    def unreachable(self) -> set[str]:
        """Clusters of which no watch gets an answer, or that a worker has parked."""
        heard = {each.cluster for each in self.watches if each.state != FAILING}
        parked = {cluster for worker in self.workers for cluster in worker.parked}
        return {each.cluster for each in self.watches} - heard | parked


def overview(store: Store) -> Overview:
    fleet = decode(FleetOverview, store.run(_READ_FLEET))
    partition = decode(PartitionOverview, store.run(_READ_PARTITION))
    watches = {name: WatchState(*name.split(SEPARATOR)) for name in partition.watches}  # type: ignore[arg-type]
    listed = set(partition.listed_watches)
    for report in fleet.reports:
        for each in msgspec.msgpack.decode(report.watches, type=list[WatchState]):
            each.staleness = (each.staleness or 0) + (fleet.now - report.made_at) / 1000
            name = scoped(each.cluster, each.watch)
            # A producer takes a moment to notice that Redis has lost the watch's objects.
            if each.state == FOLLOWING and name not in listed:
                each.state = LISTING
            watches[name] = each
    largest = list(map(_cache_size, partition.largest))
    return Overview(
        problems=sorted(set(fleet.problems)),
        producers=fleet.producers,
        watches=[watches[name] for name in sorted(watches)],
        workers=list(map(_worker, sorted(fleet.workers))),
        claims_in=partition.claims_in / 1000,
        running=partition.running,
        pending_writes=partition.pending_writes,
        longest_write_wait=partition.longest_write_wait / 1000,
        failing=partition.failing,
        failing_keys=_worst_first(partition.failing_keys),
        stopped=partition.stopped,
        stopped_keys=_worst_first(partition.stopped_keys),
        blamed_keys=_worst_first(partition.blamed_keys),
        memory=Memory(partition.used_memory, partition.max_memory, partition.is_full, largest),
    )


def _worst_first(sample: list[UnwellKey]) -> list[FailingKey]:
    found = [
        FailingKey(*Key.parse(each.key), each.failures, each.last.error if each.last else "")
        for each in sample
    ]
    return sorted(found, key=lambda each: (-each.failures, each.name))


def _cache_size(found: Size) -> CacheSize:
    cluster, view, namespace = found.place.split(SEPARATOR)
    controller, kind, _ = view.split("/")
    return CacheSize(cluster, controller, kind, namespace, found.size)


def _worker(registration: Registration) -> WorkerState:
    details = decode_details(registration.details)
    return WorkerState(
        name=registration.worker,
        controllers=details.coverage.controllers,
        shards=details.coverage.shards,
        **msgspec.structs.asdict(details.serving),
    )
