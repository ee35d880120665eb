"""A worker's side of the work queue, when that is spread over the partitions of a Redis Cluster.

A worker calls only the partitions that have work for it. It hears of those in three ways:

- At once, from the process that has made keys due; see `wake_up.py`.
- Each second, from the list that producers keep; see `busy_partitions.py`. That makes up for a lost
  wake-up and for a dead worker, and brings more workers to a backlog.
- Both of those need the fleet's primary. While that is away, the worker polls all its partitions.

It also looks at one more partition each second, in case no producer runs.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from math import inf
from typing import Any

from kubeshard.errors import RedisUnavailable
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.redis_errors import ANY_ERROR
from kubeshard.store.visits import Visits
from kubeshard.store.workqueue.busy_partitions import busy_partitions
from kubeshard.store.workqueue.messages import Claim, Outcome
from kubeshard.store.workqueue.queue import SURVEY_EVERY, Exchange, Reach, WorkQueue

_POLL_EVERY = 0.25
_LISTEN_FOR = 0.3
_DEAF_AFTER = 0.45
_READ_BUSY_EVERY = 1


class _Partition(WorkQueue):
    """One partition's queue, and what the worker has yet to tell it or fetch from it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.signals: deque[Collection[int]] = deque()
        """Shards that have due keys. Any thread may add some."""
        self.due: set[int] = set()
        self.outcomes: list[Outcome] = []
        self.renewals: list[Claim] = []
        self.owes_a_look = False
        self.deadline = inf
        """When a timer fires or a lease runs out."""
        self.view_without_producer = ""
        self.claimed_at = self.resting_until = self.retry_at = 0.0
        self._sent = 0

    def tick(self) -> None:
        self.owes_a_look |= bool(self._copies or self.view_without_producer)

    def call(self, room: int, options: dict[str, Any]) -> Callable[[], Exchange]:
        self._sent = len(self.outcomes)
        options = options | {"room": room, "shards": list(self.due) if room else []}
        options["check_copies"] = self.owes_a_look
        return partial(self.exchange, outcomes=self.outcomes[:], renew=self.renewals, **options)

    def note(self, answer: Exchange | None, now: float) -> None:
        if answer is None:
            self.retry_at = now + _POLL_EVERY
            return
        del self.outcomes[: self._sent]
        self.renewals, self.owes_a_look = [], False
        self.due.difference_update(answer.drained)
        self.deadline = inf if answer.wait is None else now + answer.wait
        self.view_without_producer = answer.view_without_producer


class PartitionedQueue(WorkQueue):
    """On a single primary, it is a plain `WorkQueue`."""

    def __init__(
        self,
        store: Store,
        shards: Collection[int],
        controllers: Mapping[str, Sequence[str]],
        per_key: Collection[str] = (),
    ) -> None:
        """No cluster is served until `reach` is set."""
        super().__init__(store, (), controllers, per_key)
        self._shards, self._per_key = shards, per_key
        self._partitions: dict[str, _Partition] = {}
        self._divided: Reach | None = None
        self._visits: Visits[Exchange] = Visits()
        self._ticks = 0
        self._heard_at = time.monotonic()
        self._polled_at = self._busy_read_at = 0.0

    def exchange(self, **options: Any) -> Exchange:
        if not self.store.is_partitioned:
            return super().exchange(**options)
        now, room, shards = time.monotonic(), options.pop("room", 0), options.pop("shards", ())
        self._divide_reach()
        for outcome in options.pop("outcomes", ()):
            self._partition_of(outcome.key).outcomes.append(outcome)
        if options.get("check_copies"):
            self._tick(options.get("renew", ()))
        options.pop("renew", None)
        ready = self._ready(now)
        owed = [each for each in ready if each.outcomes or each.renewals or each.owes_a_look]
        # Partitions take turns at the worker's room, so each exchange is as large as it would be
        # on a single primary.
        is_spare = bool(options.get("busy"))
        turns = [each for each in ready if each.due and (is_spare or each.resting_until <= now)]
        turns.sort(key=lambda each: -each.claimed_at)
        answers: list[Exchange] = []
        while True:
            calls = {each.store: each.call(0, options) for each in owed}
            if turn := room > 0 and turns and turns.pop():
                calls[turn.store] = turn.call(room, options)
            for store, answer in self._visits.make(calls).items():
                partition = self._partitions[store.prefix]
                partition.note(answer, time.monotonic())
                if answer:
                    answers.append(answer)
                    room -= len(answer.claims)
                if turn is partition and answer and not is_spare:
                    # Keys that this worker may not take now must not cost a call at every step.
                    turn.claimed_at = now
                    turn.resting_until = 0 if answer.claims else now + SURVEY_EVERY
            owed, turns = [], [each for each in turns if self._visits.is_free(each.store)]
            if room <= 0 or not turns:
                return self._merged(answers, shards, has_room=room > 0)

    def wait_for_work(self, shards: Iterable[int], timeout: float) -> int | None:
        if not self.store.is_partitioned:
            return super().wait_for_work(shards, timeout)
        try:
            signals = self._listen(shards)
        except (RedisUnavailable, *ANY_ERROR):
            self._heard_at = 0
            time.sleep(_POLL_EVERY)
            return None
        self._heard_at, woken = time.monotonic(), None
        for prefix, shard in signals:
            if partition := self._partitions.get(prefix):
                partition.signals.append([woken := shard])
        return woken

    def _listen(self, shards: Iterable[int]) -> list[tuple[str, int]]:
        if time.monotonic() - self._busy_read_at > _READ_BUSY_EVERY:
            self._busy_read_at = time.monotonic()
            if busy := busy_partitions(self.store):
                return list(product(busy, shards))
        lists = {
            self.store.key(keys.FLEET_WAKE_UP, shard, controller): shard
            for shard, controller in product(shards, self._controllers)
        }
        return self.store.wake_ups.receive(lists, _LISTEN_FOR)

    def _partition_of(self, name: str) -> _Partition:
        store = self.store.of(name)
        if store.prefix not in self._partitions:
            partition = _Partition(store, (), self._controllers, self._per_key)
            partition.worker = self.worker
            # The listening thread reads this dictionary, so it is replaced and never changed.
            self._partitions = self._partitions | {store.prefix: partition}
        return self._partitions[store.prefix]

    def _divide_reach(self) -> None:
        if (reach := self.reach) is self._divided:
            return
        self._divided, groups = reach, self.store.by_partition(reach.clusters)
        for clusters in groups.values():
            self._partition_of(clusters[0])
        for partition in self._partitions.values():
            own = {name: reach.clusters[name] for name in groups.get(partition.store, ())}
            if partition.reach != (narrowed := reach._replace(clusters=own)):
                partition.reach = narrowed
                partition.signals.append(self._shards)  # keys may have been left waiting

    def _tick(self, running: Iterable[Claim]) -> None:
        self._ticks += 1
        for index, partition in enumerate(self._partitions.values()):
            partition.renewals = []
            partition.tick()
            if index == self._ticks % len(self._partitions):
                partition.signals.append(self._shards)
        for claim in running:
            self._partition_of(claim.key.cluster).renewals.append(claim)

    def _ready(self, now: float) -> list[_Partition]:
        """The partitions that can be called now. Their signals are taken in."""
        if polls := now - self._heard_at > _DEAF_AFTER and now - self._polled_at > _POLL_EVERY / 2:
            self._polled_at = now
        ready = []
        for each in self._partitions.values():
            if each.retry_at > now or not self._visits.is_free(each.store):
                continue
            if each.deadline <= now:
                each.deadline, each.owes_a_look = inf, True
                each.signals.append(self._shards)
            elif polls:
                each.signals.append(self._shards)
            while each.signals:
                each.due.update(each.signals.popleft())
                each.resting_until = 0
            ready.append(each)
        return ready

    def _merged(
        self, answers: Sequence[Exchange], shards: Collection[int], *, has_room: bool
    ) -> Exchange:
        partitions, now = self._partitions.values(), time.monotonic()
        due = set[int]().union(*(each.due for each in partitions))
        soonest = min((each.deadline for each in partitions if each.deadline > now), default=inf)
        # Redis has cut an exchange short, or has more of a requeue to do.
        has_more = any(answer.wait == 0 for answer in answers)
        longest = 0 if has_more else SURVEY_EVERY if due and has_room else _POLL_EVERY
        return Exchange(
            [claim for answer in answers for claim in answer.claims],
            [shard for shard in shards if shard not in due],
            min(soonest - now, longest),
            max((each.view_without_producer for each in partitions), default=""),
            [bug for answer in answers for bug in answer.bugs],
        )
