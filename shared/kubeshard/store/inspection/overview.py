"""The state of the whole installation, for `status` and the metrics.

Reading it takes no longer with many keys than with few, since it counts keys and shows a sample.
"""

import contextlib
import time
from collections.abc import Iterable, Sequence
from math import inf

import msgspec

from kubeshard.errors import RedisUnavailable
from kubeshard.key import SEPARATOR, Key, scoped
from kubeshard.store.connection import Store
from kubeshard.store.fleet.messages import FleetOverview, Registration
from kubeshard.store.fleet.pauses import Pause, pauses
from kubeshard.store.fleet.reports import (
    FAILING,
    FOLLOWING,
    LISTING,
    Serving,
    WatchState,
    decode_details,
)
from kubeshard.store.inspection.daemons import Daemons, daemons_in
from kubeshard.store.inspection.messages import MOST_SIZES, PartitionOverview, SampledKey, Size
from kubeshard.store.messages import decode
from kubeshard.store.partitions import slot_of
from kubeshard.store.redis_errors import ANY_ERROR
from kubeshard.store.scripts import Script

UNKNOWN = "unknown"
"""The state of a watch while a primary of a Redis Cluster that would tell is away."""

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
    """In bytes, of the primary that is nearest to its limit. A limit of 0 is none."""

    used: int
    limit: int
    is_full: bool
    largest: list[CacheSize]


class Placement(msgspec.Struct):
    """Where a Redis Cluster keeps one Kubernetes cluster."""

    slot: int
    primary: str


class Overview(msgspec.Struct):
    now: float
    """In seconds since 1970, by Redis's clock."""
    has_fleet: bool
    """False if the primary with the fleet's keys is away. No process is then known."""
    problems: list[str]
    """What live processes report, and no watch or key shows."""
    pauses: list[Pause]
    producers: int
    producer_watches: dict[str, int]
    """How many watches each producer holds."""
    watches: list[WatchState]
    controllers: list[str]
    """Those that the producers watch for."""
    workers: list[WorkerState]
    shard_count: int
    claims_in: float
    """Seconds until workers may claim keys again, after Redis has lost data or been away."""
    running: int
    pending_writes: int
    longest_write_wait: float
    """Seconds for which the cache has failed to show some write."""
    failing: int
    failing_keys: list[FailingKey]
    """The worst first, of a sample of at most 500 from each partition."""
    stopped: int
    stopped_keys: list[FailingKey]
    """A sample of those that a `TerminalError` has stopped."""
    blamed_keys: list[FailingKey]
    """Those that kill their workers."""
    daemons: list[Daemons]
    memory: Memory
    placements: dict[str, Placement]
    """By cluster. It is empty for a single primary."""

    def unreachable(self) -> set[str]:
        """Clusters of which no watch gets an answer, or that a worker has parked."""
        heard = {each.cluster for each in self.watches if each.state != FAILING}
        parked = {cluster for worker in self.workers for cluster in worker.parked}
        return {each.cluster for each in self.watches} - heard | parked


def overview(store: Store, *, sample: bool = True, even_without_fleet: bool = False) -> Overview:
    """Without `sample`, the failing and stopped keys are only counted."""
    try:
        fleet, fleet_outages = decode(FleetOverview, store.run(_READ_FLEET)), []
    except RedisUnavailable as outage:
        if not (even_without_fleet and store.is_partitioned):
            raise
        fleet, fleet_outages = FleetOverview(int(1000 * time.time()), [], [], []), [outage]
    workers = list(map(_worker, sorted(fleet.workers)))
    served = {name for worker in workers for name in worker.controllers}
    daemons: list[Daemons] = []

    def read(partition: Store) -> PartitionOverview:
        daemons.extend(daemons_in(partition, served))
        reply = partition.run(_READ_PARTITION, sample=sample, has_producer=bool(fleet.producers))
        return decode(PartitionOverview, reply)

    parts, outages = store.ask_all(read)
    wanted = [name for part in parts for name in part.watches]
    watches = {name: WatchState(*name.split(SEPARATOR)) for name in wanted}  # type: ignore[arg-type]
    listed = {name for part in parts for name in part.listed_watches}
    answered = {each.cluster for each in watches.values()}
    held = dict.fromkeys(sorted(each.name for each in fleet.producers), 0)
    for producer, report in fleet.producers:
        if not report:
            continue
        for each in msgspec.msgpack.decode(report.watches, type=list[WatchState]):
            held[producer] += 1
            each.staleness = (each.staleness or 0) + (fleet.now - report.made_at) / 1000
            name = scoped(each.cluster, each.watch)
            # A producer takes a moment to notice that Redis has lost the watch's objects.
            if each.state == FOLLOWING and name not in listed:
                each.state = UNKNOWN if outages and each.cluster not in answered else LISTING
            watches[name] = each
    for each in watches.values() if fleet_outages else ():
        each.state = UNKNOWN
    return Overview(
        now=fleet.now / 1000,
        has_fleet=not fleet_outages,
        problems=sorted({*fleet.problems, *map(str, (fleet_outages + outages)[:1])}),
        pauses=[] if fleet_outages else pauses(store),
        producers=len(held),
        producer_watches=held,
        watches=[watches[name] for name in sorted(watches)],
        controllers=sorted({name for part in parts for name in part.controllers}),
        workers=workers,
        shard_count=store.shard_count,
        claims_in=max((part.claims_in for part in parts), default=0) / 1000,
        running=sum(part.running for part in parts),
        pending_writes=sum(part.pending_writes for part in parts),
        longest_write_wait=max((part.longest_write_wait for part in parts), default=0) / 1000,
        failing=sum(part.failing for part in parts),
        failing_keys=_worst_first(part.failing_keys for part in parts),
        stopped=sum(part.stopped for part in parts),
        stopped_keys=_worst_first(part.stopped_keys for part in parts),
        blamed_keys=_worst_first(part.blamed_keys for part in parts),
        daemons=sorted(daemons, key=lambda each: (each.cluster, each.controller)),
        memory=_memory(parts),
        placements=_placements(store, {each.cluster for each in watches.values()}),
    )


def _placements(store: Store, clusters: Iterable[str]) -> dict[str, Placement]:
    found = {}
    for cluster in sorted(clusters) if store.is_partitioned else ():
        slot, primary = slot_of(store.of(cluster).prefix), ""
        with contextlib.suppress(*ANY_ERROR):
            primary = "{}:{}".format(*store.topology.address(slot))
        found[cluster] = Placement(slot, primary)
    return found


def _memory(parts: Sequence[PartitionOverview]) -> Memory:
    if not parts:
        return Memory(0, 0, False, [])
    fullest = max(
        parts,
        key=lambda part: (
            part.is_full,
            part.used_memory / (part.max_memory or inf),
            part.used_memory,
        ),
    )
    sizes = sorted((size for part in parts for size in part.largest), key=lambda each: -each.size)
    largest = list(map(_cache_size, sizes[:MOST_SIZES]))
    return Memory(fullest.used_memory, fullest.max_memory, fullest.is_full, largest)


def _worst_first(samples: Iterable[list[SampledKey]]) -> list[FailingKey]:
    found = [
        FailingKey(*Key.parse(each.key), each.failures, each.last.error if each.last else "")
        for sample in samples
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
