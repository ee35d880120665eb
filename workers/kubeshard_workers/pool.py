"""Runs passes on threads, as many at once as the limits allow.

A pass is one run of a reconcile, and a claim is a key that this worker has leased for a pass. The
dispatcher calls `collect` to get the outcomes and to learn how many keys it may claim, and gives
the new claims to `submit`. Each waits in its subqueue, and the subqueues take turns. Four things
set this apart from an ordinary thread pool:

- Limits. A pass starts only if its shares have room (shares.py), its subqueue is under the limit
  that it has found (adaptive_limit.py), and the worker has a permit if it needs one (permits.py).
- Prefetching. While passes are quick, the pool asks for more keys than it can start, so that one
  round trip to Redis serves many passes.
- Setting aside. Python cannot interrupt a thread. So when a pass hangs or only waits for the
  network, it stops counting against some limits. `parking.py` and the dispatcher decide when.
- Spare passes. Namespaces have no shares. If one namespace's slow passes fill a limit, a few keys
  of other namespaces run beyond it.
"""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from kubeshard.settings import INITIAL_CONCURRENCY
from kubeshard.store.fleet.reports import SubqueueLimit
from kubeshard.store.workqueue.messages import DONE, Claim, Outcome
from kubeshard.store.workqueue.queue import OTHER_SUBQUEUES, shares_of
from kubeshard_workers.adaptive_limit import LEAST_PATIENCE, AdaptiveLimit, Result
from kubeshard_workers.headroom import Headroom, HeadroomMeter
from kubeshard_workers.permits import Permits
from kubeshard_workers.shares import WORKER, Shares
from kubeshard_workers.threads import Threads

# A round trip to Redis takes as long as many quick passes. So the pool prefetches as many keys as
# it has finished in the last `_PREFETCH_WINDOW` seconds. Only passes shorter than `_QUICK_PASS`
# count, so prefetching stops when passes turn slow, and other workers get those keys.
_PREFETCH_WINDOW = 0.06
_QUICK_PASS = 0.1
_MOST_PREFETCHED = 256
_MOST_SET_ASIDE = 512
_ADAPT_EVERY = 0.02
_FORGET_IDLE_AFTER = 60
_LONGEST_RETRY_AFTER = 60


class PoolState(NamedTuple):
    outcomes: list[Outcome]
    room: int
    """How many more keys to claim."""
    quotas: dict[str, int]
    """The same for single shares."""
    busy: bool
    """Whether any claim is running or waiting for a thread."""


class _Subqueue:
    def __init__(self, cluster: str, controller: str, limit: AdaptiveLimit | None) -> None:
        self.cluster, self.controller = cluster, controller
        self.shares = (WORKER, *shares_of(cluster, controller))
        self.name = self.shares[-1]
        self.limit = limit
        self.waiting: deque[Claim] = deque()
        self.running = 0
        """Including the passes that are set aside."""
        self.stuck = 0
        """How many of its passes are slower than usual. It is only counted under a low limit."""
        self.unfilled = 0
        """How many claims it took to reach the limit, at the last `collect`."""
        self.used_at = 0.0
        self.throttled_at = -math.inf

    @property
    def allowed(self) -> float:
        """A limit that failures have cut must not let a few stuck passes stop all the others."""
        if not self.limit:
            return math.inf
        value = self.limit.value
        return max(value, min(INITIAL_CONCURRENCY, value + self.stuck)) if self.stuck else value

    @property
    def patience(self) -> float:
        return self.limit.patience if self.limit else LEAST_PATIENCE


@dataclass(slots=True)
class _Running:
    subqueue: _Subqueue
    started_at: float
    counts_in: tuple[str, ...]
    number: int | None
    """From the subqueue's `AdaptiveLimit`, if that has let it start."""


class Pool:
    def __init__(
        self, run_pass: Callable[[Claim], Outcome], shares: Shares, permits: Permits
    ) -> None:
        self._run_pass = run_pass
        self._shares = shares
        self._permits = permits
        self._on_outcome: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._threads = Threads(self._lock, self._serve)
        self._meter = HeadroomMeter()
        self._adapted_at = 0.0
        self._subqueues: dict[tuple[str, str], _Subqueue] = {}
        self._active: set[_Subqueue] = set()
        """Those that have had a claim waiting or running since the last `collect`."""
        self._line: dict[_Subqueue, None] = {}
        """Those with waiting claims, in the order of their turns."""
        self._waiting_spare: deque[Claim] = deque()
        self._running: dict[Claim, _Running] = {}
        self._spare: set[Claim] = set()
        """The claims that may run beyond the limits, whether they have started or not."""
        self._outcomes: list[Outcome] = []
        self._quick: deque[tuple[float, _Subqueue]] = deque(maxlen=_MOST_PREFETCHED)
        """When the latest quick passes ended. Their number is how many keys to prefetch."""
        self.nothing_queued = threading.Event()
        """Set while no claim is waiting for a thread."""
        self.nothing_queued.set()

    def start(self, on_outcome: Callable[[], None]) -> None:
        self._on_outcome = on_outcome

    def submit(self, claims: list[Claim]) -> None:
        if not claims:
            return
        with self._lock:
            for claim in claims:
                subqueue = self._admit(claim)
                subqueue.waiting.append(claim)
                self._line[subqueue] = None
                subqueue.unfilled -= 1
                if subqueue.unfilled <= 0 and subqueue.limit:
                    subqueue.limit.note_waiting_keys()
            self.nothing_queued.clear()
            self._wake_if_needed()

    def keep_permits(self) -> None:
        """The body of the thread that asks Redis for permits."""

        def on_grant() -> None:
            with self._lock:
                self._wake_if_needed()
            self._on_outcome()  # there may be room for more claims

        self._permits.run(self._lock, on_grant)

    def collect(self) -> PoolState:
        """The outcomes since the last call, and what may be claimed now."""
        if not self._shares.fixed and time.monotonic() - self._adapted_at >= _ADAPT_EVERY:
            self._adapt()
        with self._lock:
            outcomes, self._outcomes = self._outcomes, []
            since = time.monotonic() - _PREFETCH_WINDOW
            while self._quick and self._quick[0][0] < since:
                self._quick.popleft()
            room, quotas = self._room(Counter(subqueue for _, subqueue in self._quick))
            self._active = {each for each in self._active if each.running or each.waiting}
            return PoolState(outcomes, room, quotas, bool(self._active or self._spare))

    def withdraw(self, claimed_before: float) -> list[Claim]:
        """Removes and returns the claims that have waited for a thread since before that time."""
        with self._lock:
            stale = []
            for waiting in (self._waiting_spare, *(each.waiting for each in self._line)):
                while waiting and waiting[0].claimed_at <= claimed_before:
                    stale.append(waiting.popleft())
            for claim in stale:
                self._permits.note_gone(claim.key.controller)
            self._spare.difference_update(stale)
            self._line = {each: None for each in self._line if each.waiting}
            if not self._line:
                self.nothing_queued.set()
            return stale

    def running(self) -> list[Claim]:
        with self._lock:
            return list(self._running)

    def running_longer_than(self, seconds_for: Callable[[str], float]) -> list[Claim]:
        """The claims whose passes have run for as many seconds as their controller is given."""
        with self._lock:
            now = time.monotonic()
            return [
                claim
                for claim, each in self._running.items()
                if now - each.started_at >= seconds_for(claim.key.controller)
            ]

    def slow(self) -> dict[Claim, bool]:
        """The passes that have run for a while, each with whether that is unusual for its kind."""
        with self._lock:
            return self._slow()

    def set_aside(self, claim: Claim, *, keep: Collection[str] = (), hung: bool = False) -> None:
        """Stops counting this pass against the worker's limit, and its shares other than `keep`.

        At most `_MOST_SET_ASIDE` passes are set aside, except that a `hung` one always is.
        """
        with self._lock:
            if not (running := self._running.get(claim)):
                return
            set_aside = len(self._running) - self._shares.used[WORKER]
            if WORKER in running.counts_in and set_aside >= _MOST_SET_ASIDE and not hung:
                return
            self._shares.count(running.counts_in, -1)
            running.counts_in = tuple(each for each in running.counts_in if each in keep)
            self._shares.count(running.counts_in, 1)
            self._wake_if_needed()

    def spare_room(self) -> tuple[int, set[str], dict[str, int]]:
        """How many spare passes may start, the namespaces that may have none, and the quotas.

        There are four, or a quarter of `--concurrency`. They are offered only while a single
        namespace has more slow passes than that, and only to namespaces that have no pass running.
        """
        spare = (self._shares.fixed or INITIAL_CONCURRENCY) // 4
        with self._lock:
            slow = Counter(claim.namespace for claim, unusual in self._slow().items() if unusual)
            if max(slow.values(), default=0) <= spare:
                return 0, set(), {}
            busy = {claim.namespace for claim in self._running}
            return max(0, spare - len(self._spare)), busy, self._permits.quotas({})

    def run_spare(self, claims: list[Claim]) -> None:
        """Starts one claim of each namespace beyond the limits. The rest wait as usual."""
        first = {claim.namespace: claim for claim in reversed(claims)}.values()
        with self._lock:
            for claim in first:
                self._admit(claim)
            self._spare.update(first)
            self._waiting_spare += first
            self._wake_if_needed()
        self.submit([claim for claim in claims if claim not in first])

    def limits(self) -> tuple[int, list[SubqueueLimit]]:
        """The worker's limit, and that of each subqueue that has had work lately."""
        with self._lock:
            idle_since = time.monotonic() - _FORGET_IDLE_AFTER
            self._subqueues = {
                name: each
                for name, each in self._subqueues.items()
                if each.used_at > idle_since or each in self._active
            }
            return self._shares.of_worker, [
                SubqueueLimit(*name, self._limit_of(each), each.running)
                for name, each in self._subqueues.items()
            ]

    def _limit_of(self, subqueue: _Subqueue) -> int:
        own = subqueue.limit.value if subqueue.limit else self._shares.of_subqueue
        return min(own, self._permits.limits.get(subqueue.controller, own))

    def _adapt(self) -> None:
        if self._shares.peak > INITIAL_CONCURRENCY // 4:
            headroom = self._meter.read()  # it gives up the GIL, so the lock is not held
        else:
            headroom = Headroom.AMPLE
            self._meter.restart()
        with self._lock:
            self._adapted_at = time.monotonic()
            self._shares.adapt(headroom)
            stuck = None
            for each in self._active:
                assert each.limit
                each.limit.may_rise, each.stuck = headroom is Headroom.AMPLE, 0
                # After a 429, slow passes are not stuck but wait out the Retry-After.
                is_throttled = self._adapted_at - each.throttled_at < _LONGEST_RETRY_AFTER
                if each.limit.value < INITIAL_CONCURRENCY and not is_throttled:
                    stuck = self._stuck_by_subqueue() if stuck is None else stuck
                    each.stuck = stuck[each]
            self._wake_if_needed()

    def _stuck_by_subqueue(self) -> Counter[_Subqueue]:
        stuck = (self._running[claim] for claim, unusual in self._slow().items() if unusual)
        return Counter(each.subqueue for each in stuck if each.subqueue.name in each.counts_in)

    def _slow(self) -> dict[Claim, bool]:
        now, slow = time.monotonic(), {}
        for claim, each in self._running.items():  # the oldest first
            if (seconds := now - each.started_at) < LEAST_PATIENCE:
                break
            slow[claim] = seconds >= each.subqueue.patience
        return slow

    def _admit(self, claim: Claim) -> _Subqueue:
        if not (subqueue := self._subqueues.get(name := claim.key[:2])):
            limit = None if self._shares.fixed else AdaptiveLimit(self._shares.most)
            subqueue = self._subqueues[name] = _Subqueue(*name, limit)
            subqueue.unfilled = INITIAL_CONCURRENCY
        self._active.add(subqueue)
        subqueue.used_at = claim.claimed_at
        self._permits.note_claimed(subqueue.controller)
        return subqueue

    def _room(self, prefetch: Counter[_Subqueue]) -> tuple[int, dict[str, int]]:
        """What the limits leave once the waiting claims have started, plus what to prefetch."""
        shares, used = self._shares, self._shares.used
        quotas = {WORKER: shares.of_worker - used[WORKER] + prefetch.total()}
        ahead_by_controller: Counter[str] = Counter()
        for each in self._active:
            _, cluster, controller, name = each.shares
            ahead = prefetch[each]
            ahead_by_controller[each.controller] += ahead
            quotas[cluster] = quotas.get(cluster, shares.of_cluster - used[cluster]) + ahead
            quotas[controller] = (
                quotas.get(controller, shares.of_controller - used[controller]) + ahead
            )
            quotas[name] = int(min(shares.of_subqueue, each.allowed)) - used[name] + ahead
            if each.limit:
                each.unfilled = each.limit.value - used[name] - len(each.waiting)
        for each in self._line:
            # A claim that cannot start yet takes none of the worker's room, so that keys of other
            # subqueues are still claimed.
            own, waiting = each.shares[1:], len(each.waiting)
            fitting = min(waiting, *(quotas[share] for share in own))
            if self._permits.allow(each.controller):
                quotas[WORKER] -= max(0, fitting)
            for share in own:
                quotas[share] -= waiting
        for share, quota in self._permits.quotas(ahead_by_controller).items():
            quotas[share] = min(quota, quotas.get(share, quota))
        first_quota = min(shares.of_subqueue, shares.fixed or INITIAL_CONCURRENCY)
        # Asking for more than the subqueues may take would make Redis search every shard.
        wanted = sum(max(0, quotas[each.name]) for each in self._active) or first_quota
        room = max(0, min(wanted, quotas.pop(WORKER)))
        return room, quotas | {OTHER_SUBQUEUES: first_quota}

    def _serve(self) -> None:
        """The body of a thread."""
        with self._lock:
            claim = self._next()
        while claim:
            outcome = self._run_pass(claim)
            with self._lock:
                self._finish(claim, outcome)
                claim = self._take()
            self._on_outcome()
            if not claim:
                with self._lock:
                    claim = self._next()

    def _next(self) -> Claim | None:
        """Waits for a claim that may start. None if this thread is no longer needed."""
        while not (claim := self._take()) and self._threads.sleep():
            pass
        return claim

    def _take(self) -> Claim | None:
        """Counts the next claim that may start as running, if there is one."""
        now = time.monotonic()
        if claim := self._startable_spare():
            self._waiting_spare.remove(claim)
            subqueue = self._subqueues[claim.key[:2]]
            self._active.add(subqueue)
            self._running[claim] = _Running(subqueue, now, (), None)
        elif found := self._startable():
            subqueue, claim = found, found.waiting.popleft()
            del self._line[subqueue]
            if subqueue.waiting:
                self._line[subqueue] = None
            elif not self._line:
                self.nothing_queued.set()
            self._shares.count(subqueue.shares, 1)
            limit = subqueue.limit
            number = limit.begin(now, self._shares.used[subqueue.name]) if limit else None
            self._running[claim] = _Running(subqueue, now, subqueue.shares, number)
        else:
            return None
        subqueue.running += 1
        self._permits.note_started(subqueue.controller)
        self._wake_if_needed()
        return claim

    def _finish(self, claim: Claim, outcome: Outcome) -> None:
        ended, now = self._running.pop(claim), time.monotonic()
        subqueue, seconds = ended.subqueue, now - ended.started_at
        subqueue.running -= 1
        self._shares.count(ended.counts_in, -1)
        self._permits.note_ended(subqueue.controller)
        self._spare.discard(claim)
        self._outcomes.append(outcome)
        if claim.was_throttled:
            subqueue.throttled_at = now
        if seconds < _QUICK_PASS:
            self._quick.append((now, subqueue))
        if subqueue.limit and ended.number is not None:
            subqueue.limit.end(now, ended.number, seconds, _result_of(claim, outcome))

    def _wake_if_needed(self) -> None:
        if not self._threads.is_one_coming and (self._startable() or self._startable_spare()):
            self._threads.wake_one()

    def _startable(self) -> _Subqueue | None:
        """The first subqueue in line whose next claim is within all its limits."""
        shares, used = self._shares, self._shares.used
        if used[WORKER] < shares.of_worker:
            for each in self._line:
                _, cluster, controller, name = each.shares
                if (
                    used[name] < shares.of_subqueue
                    and used[name] < each.allowed
                    and used[cluster] < shares.of_cluster
                    and used[controller] < shares.of_controller
                    and self._permits.allow(each.controller)
                ):
                    return each
        return None

    def _startable_spare(self) -> Claim | None:
        for claim in self._waiting_spare:
            if self._permits.allow(claim.key.controller):
                return claim
        return None


def _result_of(claim: Claim, outcome: Outcome) -> Result:
    if outcome.verdict == DONE:
        return Result.SUCCEEDED
    if claim.was_throttled:
        return Result.THROTTLED
    return Result.FAILED if outcome.result == "error" else Result.NEITHER
