"""The threads that run passes. No cluster or controller may occupy all of them."""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from kubeshard.store.workqueue.messages import Claim, Outcome
from kubeshard.store.workqueue.queue import shares_of

# A trip to Redis for each key would cost as much as many passes do. So the pool takes ahead of
# time as many keys as it has lately finished in this long, and none once passes turn slow.
_AHEAD_FOR = 0.02
_QUICK = 0.04
_MOST_AHEAD = 256
_MOST_ASIDE = 512
_SLOW = 0.25


class PoolState(NamedTuple):
    outcomes: list[Outcome]
    room: int
    full: set[str]
    busy: bool


class Pool:
    def __init__(
        self,
        size: int,
        run_pass: Callable[[Claim], Outcome],
        *,
        share_clusters: bool,
        share_controllers: bool,
    ) -> None:
        self.size = size
        self._run_pass = run_pass
        self._on_outcome: Callable[[], None] = lambda: None
        per_cluster = _most_of(size) if share_clusters else size
        # A subqueue stays below both, or one hung subqueue would use up its cluster and its controller.
        self._limits = (
            per_cluster,
            _most_of(size) if share_controllers else size,
            _most_of(per_cluster) if share_controllers else per_cluster,
        )
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._unstarted: deque[Claim] = deque()
        self._started: dict[Claim, float] = {}
        self._set_aside: dict[Claim, tuple[str, ...]] = {}
        """Passes whose thread has been replaced, with the shares that they still count for."""
        self._on_spare: set[Claim] = set()
        self._running: defaultdict[str, int] = defaultdict(int)
        self._outcomes: list[Outcome] = []
        self._finished_at: deque[float] = deque(maxlen=_MOST_AHEAD)
        self.hungry = threading.Event()
        """Set while no claim is waiting for a thread."""
        self.hungry.set()
        self._closed = False

    def start(self, on_outcome: Callable[[], None]) -> None:
        self._on_outcome = on_outcome
        for _ in range(self.size):
            self._add_thread()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._work.notify_all()

    def submit(self, claims: list[Claim]) -> None:
        if claims:
            with self._lock:
                self._unstarted += claims
                self.hungry.clear()
                if self._startable():
                    self._work.notify()

    def collect(self) -> PoolState:
        """The outcomes since the last call, and what may be claimed now."""
        with self._lock:
            outcomes, self._outcomes = self._outcomes, []
            since = time.monotonic() - _AHEAD_FOR
            while self._finished_at and self._finished_at[0] < since:
                self._finished_at.popleft()
            ahead = len(self._finished_at)
            held, full = self._running.copy(), set()
            occupied = len(self._started) - len(self._set_aside)
            for claim in self._unstarted:
                # One that waits for its own subqueue's threads takes no room from other subqueues.
                occupied += self._fits(claim, held, ahead)
                for share in shares_of(*claim.key[:2]):
                    held[share] += 1
            for subqueue in {claim.key[:2] for claim in (*self._started, *self._unstarted)}:
                for share, limit in zip(shares_of(*subqueue), self._limits, strict=True):
                    if held[share] >= limit + ahead:
                        full.add(share)
            room = max(0, self.size + ahead - occupied)
            return PoolState(outcomes, room, full, bool(self._started or self._unstarted))

    def withdraw(self, claimed_before: float) -> list[Claim]:
        with self._lock:
            stale = []
            while self._unstarted and self._unstarted[0].claimed_at <= claimed_before:
                stale.append(self._unstarted.popleft())
            if not self._unstarted:
                self.hungry.set()
            return stale

    def running_for(self, seconds: float) -> list[Claim]:
        with self._lock:
            latest = time.monotonic() - seconds
            return [claim for claim, started in self._started.items() if started <= latest]

    def set_aside(self, claim: Claim, *, keep_cluster_share: bool, hung: bool = False) -> None:
        """Replaces the thread of a pass that only waits."""
        cluster, _, subqueue = shares = shares_of(*claim.key[:2])
        with self._lock:
            is_new = claim not in self._set_aside
            at_limit = is_new and not hung and len(self._set_aside) >= _MOST_ASIDE
            if claim not in self._started or at_limit:
                return
            counted = self._set_aside.get(claim, shares)
            kept = tuple(
                each for each in counted if keep_cluster_share and each in (cluster, subqueue)
            )
            self._set_aside[claim] = kept
            self._count(counted, -1)
            self._count(kept, 1)
            if kept != counted:
                self._work.notify()
        if is_new:
            self._add_thread()

    def spare_room(self) -> tuple[int, set[str]]:
        """How many spare threads are free, and the namespaces that may not have one.

        There are a quarter as many as regular ones, and only while some namespace holds more than
        that with slow passes. They are for namespaces that have no pass running.
        """
        spare = self.size // 4
        slow = Counter(claim.namespace for claim in self.running_for(_SLOW))
        if max(slow.values(), default=0) <= spare:
            return 0, set()
        with self._lock:
            return max(0, spare - len(self._on_spare)), {claim.namespace for claim in self._started}

    def run_spare(self, claims: list[Claim]) -> None:
        """Starts one claim of each namespace on a spare thread. The rest wait as usual."""
        first = {claim.namespace: claim for claim in reversed(claims)}.values()
        for claim in first:
            with self._lock:
                self._started[claim], self._set_aside[claim] = time.monotonic(), ()
                self._on_spare.add(claim)
            self._add_thread(claim)
        self.submit([claim for claim in claims if claim not in first])

    def _add_thread(self, only: Claim | None = None) -> None:
        threading.Thread(target=self._serve, args=[only], name="reconcile", daemon=True).start()

    def _serve(self, only: Claim | None) -> None:
        replaced = False
        while not replaced and (claim := only or self._next()):
            outcome = self._run_pass(claim)
            with self._lock:
                if (now := time.monotonic()) - self._started.pop(claim) < _QUICK:
                    self._finished_at.append(now)
                self._outcomes.append(outcome)
                replaced = claim in self._set_aside
                self._count(self._set_aside.pop(claim, shares_of(*claim.key[:2])), -1)
                if replaced:
                    self._on_spare.discard(claim)
                    self._work.notify()
            self._on_outcome()

    def _next(self) -> Claim | None:
        with self._lock:
            while not self._closed:
                if claim := self._startable():
                    self._unstarted.remove(claim)
                    self._started[claim] = time.monotonic()
                    self._count(shares_of(*claim.key[:2]), 1)
                    if not self._unstarted:
                        self.hungry.set()
                    elif self._startable():  # each thread wakes the next, and only if needed
                        self._work.notify()
                    return claim
                self._work.wait()
        return None

    def _startable(self) -> Claim | None:
        full = None
        for claim in self._unstarted:
            if (subqueue := claim.key[:2]) != full:
                if self._fits(claim, self._running):
                    return claim
                full = subqueue
        return None

    def _fits(self, claim: Claim, held: defaultdict[str, int], ahead: int = 0) -> bool:
        cluster, controller, subqueue = shares_of(*claim.key[:2])
        per_cluster, per_controller, per_subqueue = self._limits
        return (
            held[cluster] < per_cluster + ahead
            and held[controller] < per_controller + ahead
            and held[subqueue] < per_subqueue + ahead
        )

    def _count(self, shares: tuple[str, ...], change: int) -> None:
        for share in shares:
            self._running[share] += change


def _most_of(threads: int) -> int:
    return max(1, threads - max(1, threads // 4))
