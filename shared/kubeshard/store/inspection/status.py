"""One reading of the whole installation. `status` prints it, and the dashboard's pages show it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from kubeshard.store.connection import Store
from kubeshard.store.fleet.pauses import is_paused
from kubeshard.store.fleet.reports import FOLLOWING, WatchState
from kubeshard.store.inspection.activity import Activity
from kubeshard.store.inspection.diagnosis import diagnose
from kubeshard.store.inspection.overview import UNKNOWN, Overview, overview
from kubeshard.store.unwell.reading import Cause, causes
from kubeshard.store.workqueue.backlog import Backlog, backlogs

H = TypeVar("H", bound=Hashable)

_NEARLY_FULL = 0.8


class Load(msgspec.Struct):
    """The keys of one cluster, controller or shard that are due."""

    due: int = 0
    oldest: float | None = None
    """Seconds for which the oldest has been due."""


class ClusterStatus(msgspec.Struct):
    name: str
    state: str
    """`ok`, `degraded`, `unreachable`, or `unknown` while its part of Redis is away."""
    watches: list[WatchState]
    following: int
    stalest: float | None
    load: Load
    unwell: int


class ControllerStatus(msgspec.Struct):
    name: str
    workers: int
    load: Load
    unwell: int


class ShardStatus(msgspec.Struct):
    number: int
    workers: int
    load: Load
    controllers: list[str]
    """Those with due keys."""


class Status:
    def __init__(self, store: Store, *, sample: bool) -> None:
        """`sample` is passed on to `overview`."""
        self.whole: Overview = overview(store, sample=sample, even_without_fleet=True)
        self.backlog: list[Backlog] = backlogs(store)
        self.causes: list[Cause] = causes(store)
        self.activity = Activity(store, self.whole.now) if self.whole.has_fleet else None
        self.problems = diagnose(self.whole, self.backlog)
        self.due = sum(each.due for each in self.backlog)
        self.unwell = sum(each.keys for each in self.causes)

    @property
    def is_down(self) -> bool:
        """Whether the trouble is not just with some clusters or keys."""
        whole = self.whole
        is_idle = not (whole.producers and whole.workers) or is_paused(whole.pauses, "", "")
        return is_idle or whole.memory.is_full

    @property
    def is_short_of_memory(self) -> bool:
        return 0 < _NEARLY_FULL * self.whole.memory.limit < self.whole.memory.used

    def as_json(self) -> dict[str, Any]:
        unknown = {} if self.whole.has_fleet else {"producers": None, "workers": None}
        return {
            "ok": not self.problems,
            **msgspec.structs.asdict(self.whole),
            **unknown,
            "problems": self.problems,
            "backlog": self.backlog,
            "causes": self.causes,
            "last_hour": self.activity and self.activity.last_hour(),
        }

    def clusters(self) -> list[ClusterStatus]:
        loads, unreachable = self._loads(lambda each: each.cluster), self.whole.unreachable()
        unwell = Counter[str]()
        for cause in self.causes:
            unwell.update(cause.clusters)
        found = []
        for name, group in groupby(self.whole.watches, lambda each: each.cluster):
            watches = list(group)
            following = sum(each.state == FOLLOWING for each in watches)
            state = "ok" if following == len(watches) else "degraded"
            if name in unreachable:
                state = "unreachable"
            elif any(each.state == UNKNOWN for each in watches):
                state = UNKNOWN
            stalest = _most(each.staleness for each in watches)
            found.append(
                ClusterStatus(name, state, watches, following, stalest, loads[name], unwell[name])
            )
        return found

    def controllers(self, cluster: str = "") -> list[ControllerStatus]:
        """With their keys in one cluster, or in all."""
        loads, unwell = self._loads(lambda each: each.controller, cluster), Counter[str]()
        for cause in self.causes:
            unwell[cause.controller] += cause.clusters.get(cluster, 0) if cluster else cause.keys
        workers = Counter(name for worker in self.whole.workers for name in worker.controllers)
        return [
            ControllerStatus(name, workers[name], loads[name], unwell[name])
            for name in sorted({*self.whole.controllers, *loads, *unwell, *workers})
        ]

    def shards(self) -> list[ShardStatus]:
        loads = self._loads(lambda each: each.shard)
        workers = Counter(shard for worker in self.whole.workers for shard in worker.shards)
        controllers = defaultdict(set)
        for each in self.backlog:
            controllers[each.shard].add(each.controller)
        return [
            ShardStatus(shard, workers[shard], loads[shard], sorted(controllers[shard]))
            for shard in range(self.whole.shard_count)
        ]

    def _loads(self, group_of: Callable[[Backlog], H], cluster: str = "") -> defaultdict[H, Load]:
        found: defaultdict[H, Load] = defaultdict(Load)
        for each in self.backlog:
            if cluster in ("", each.cluster):
                load = found[group_of(each)]
                load.due += each.due
                load.oldest = max(each.oldest, load.oldest or 0)
        return found


def _most(values: Iterable[float | None]) -> float | None:
    return max((each for each in values if each is not None), default=None)
