"""The threads that run passes, shared so that no cluster or controller can occupy all of them.

A pass is one run of a reconcile, and a claim is a key that this worker has leased for a pass. The
dispatcher calls `collect` to get the outcomes and to learn how many keys it may claim, and gives
the new claims to `submit`. They wait in order, and a free thread takes the first one that the
limits allow. Four things set this apart from an ordinary thread pool:

- Shares. Each pass counts against three limits, called shares: its cluster's, its controller's, and
  its subqueue's (that controller in that cluster). With 16 threads and several clusters and
  controllers, the limits are 12, 12 and 9. So when one of them hangs, the others have threads left.
- Prefetching. While passes are quick, the pool asks for more keys than it has free threads, so that
  one round trip to Redis serves many passes.
- Setting aside. Python cannot interrupt a thread. When a pass hangs or only waits for the network,
  the pool starts a replacement thread, and the old one exits when its pass ends. `parking.py` and
  the dispatcher decide when.
- Spare threads. Namespaces have no shares. If one namespace's slow passes fill the pool, a few
  extra threads run the keys of other namespaces.
"""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from kubeshard.store.workqueue.messages import Claim, Outcome
from kubeshard.store.workqueue.queue import shares_of

# A round trip to Redis takes as long as many quick passes. So the pool prefetches as many keys as
# it has finished in the last `_PREFETCH_WINDOW` seconds. Only passes shorter than `_QUICK_PASS`
# count, so prefetching stops when passes turn slow, and other workers get those keys.
_PREFETCH_WINDOW = 0.02
_QUICK_PASS = 0.04
_MOST_PREFETCHED = 256
_MOST_SET_ASIDE = 512
_SLOW_PASS = 0.25


class PoolState(NamedTuple):
    outcomes: list[Outcome]
    room: int
    """How many more keys to claim."""
    full: set[str]
    """The shares that are used up. No key that counts against one of them is to be claimed."""
    busy: bool
    """Whether any claim is running or waiting for a thread."""


class Pool:
    def __init__(
        self,
        size: int,
        run_pass: Callable[[Claim], Outcome],
        *,
        share_clusters: bool,
        share_controllers: bool,
    ) -> None:
        """Pass `share_clusters` or `share_controllers` if the worker may have more than one."""
        self.size = size
        self._run_pass = run_pass
        self._on_outcome: Callable[[], None] = lambda: None
        per_cluster = _all_but_a_quarter(size) if share_clusters else size
        # The limits for a cluster, a controller and a subqueue, in the order of `shares_of`. The
        # last is the lowest, or one hung subqueue would use up the share of its whole cluster and
        # that of its whole controller.
        self._limits = (
            per_cluster,
            _all_but_a_quarter(size) if share_controllers else size,
            _all_but_a_quarter(per_cluster) if share_controllers else per_cluster,
        )
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._unstarted: deque[Claim] = deque()
        """The claims that wait for a thread, oldest first."""
        self._started: dict[Claim, float] = {}
        """The start time of every running pass, including those that are set aside."""
        self._set_aside: dict[Claim, tuple[str, ...]] = {}
        """Running passes that occupy no regular thread, each with the shares it still counts in."""
        self._on_spare: set[Claim] = set()
        """The passes on spare threads. They are in `_set_aside` too, and count in no share."""
        self._threads_by_share: defaultdict[str, int] = defaultdict(int)
        self._outcomes: list[Outcome] = []
        self._finished_at: deque[float] = deque(maxlen=_MOST_PREFETCHED)
        """When the latest quick passes ended. Their number is how many keys to prefetch."""
        self.nothing_queued = threading.Event()
        """Set while no claim is waiting for a thread."""
        self.nothing_queued.set()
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
                self.nothing_queued.clear()
                if self._startable():
                    self._work.notify()

    def collect(self) -> PoolState:
        """The outcomes since the last call, and what may be claimed now."""
        with self._lock:
            outcomes, self._outcomes = self._outcomes, []
            since = time.monotonic() - _PREFETCH_WINDOW
            while self._finished_at and self._finished_at[0] < since:
                self._finished_at.popleft()
            ahead = len(self._finished_at)
            held, full = self._threads_by_share.copy(), set()
            occupied = len(self._started) - len(self._set_aside)
            for claim in self._unstarted:
                # A claim whose share is used up cannot start on a free thread. It does not count as
                # occupying one, so that keys of other subqueues are still claimed.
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
        """Removes and returns the claims that have waited for a thread since before that time."""
        with self._lock:
            stale = []
            while self._unstarted and self._unstarted[0].claimed_at <= claimed_before:
                stale.append(self._unstarted.popleft())
            if not self._unstarted:
                self.nothing_queued.set()
            return stale

    def running_for(self, seconds: float) -> list[Claim]:
        """The claims whose passes have been running for at least this long."""
        with self._lock:
            latest = time.monotonic() - seconds
            return [claim for claim, started in self._started.items() if started <= latest]

    def set_aside(self, claim: Claim, *, keep_cluster_share: bool, hung: bool = False) -> None:
        """Starts a thread in place of the one that runs this pass, and frees the pass's shares.

        With `keep_cluster_share`, the pass still counts against its cluster and subqueue, so that a
        slow cluster is not sent ever more requests. A later call can free those too. At most
        `_MOST_SET_ASIDE` passes are set aside, except that a `hung` one always is.
        """
        cluster, _, subqueue = shares = shares_of(*claim.key[:2])
        with self._lock:
            is_new = claim not in self._set_aside
            at_limit = is_new and not hung and len(self._set_aside) >= _MOST_SET_ASIDE
            if claim not in self._started or at_limit:
                return
            counted = self._set_aside.get(claim, shares)
            still_counted = tuple(
                each for each in counted if keep_cluster_share and each in (cluster, subqueue)
            )
            self._set_aside[claim] = still_counted
            self._count(counted, -1)
            self._count(still_counted, 1)
            if still_counted != counted:
                self._work.notify()
        if is_new:
            self._add_thread()

    def spare_room(self) -> tuple[int, set[str]]:
        """How many spare threads are free, and the namespaces that may not have one.

        There is one spare thread for every four regular ones. They are offered only while a single
        namespace has slow passes on more than a quarter of the regular threads, and only to
        namespaces that have no pass running.
        """
        spare = self.size // 4
        slow = Counter(claim.namespace for claim in self.running_for(_SLOW_PASS))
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
        """The body of a thread. A spare thread is given `only`, and exits after that one claim."""
        replaced = False
        while not replaced and (claim := only or self._next()):
            outcome = self._run_pass(claim)
            with self._lock:
                if (now := time.monotonic()) - self._started.pop(claim) < _QUICK_PASS:
                    self._finished_at.append(now)
                self._outcomes.append(outcome)
                replaced = claim in self._set_aside
                self._count(self._set_aside.pop(claim, shares_of(*claim.key[:2])), -1)
                if replaced:
                    self._on_spare.discard(claim)
                    self._work.notify()
            self._on_outcome()

    def _next(self) -> Claim | None:
        """Waits for a claim that may start, and counts it as running. None once the pool closes."""
        with self._lock:
            while not self._closed:
                if claim := self._startable():
                    self._unstarted.remove(claim)
                    self._started[claim] = time.monotonic()
                    self._count(shares_of(*claim.key[:2]), 1)
                    if not self._unstarted:
                        self.nothing_queued.set()
                    elif self._startable():  # each thread wakes the next, and only if needed
                        self._work.notify()
                    return claim
                self._work.wait()
        return None

    def _startable(self) -> Claim | None:
        """The oldest waiting claim that has room in all three of its shares."""
        full = None
        for claim in self._unstarted:
            if (subqueue := claim.key[:2]) != full:
                if self._fits(claim, self._threads_by_share):
                    return claim
                full = subqueue
        return None

    def _fits(self, claim: Claim, held: defaultdict[str, int], ahead: int = 0) -> bool:
        """Whether the counts in `held` leave room for the claim, with each limit `ahead` higher."""
        cluster, controller, subqueue = shares_of(*claim.key[:2])
        per_cluster, per_controller, per_subqueue = self._limits
        return (
            held[cluster] < per_cluster + ahead
            and held[controller] < per_controller + ahead
            and held[subqueue] < per_subqueue + ahead
        )

    def _count(self, shares: tuple[str, ...], change: int) -> None:
        for share in shares:
            self._threads_by_share[share] += change


def _all_but_a_quarter(threads: int) -> int:
    """Leaves at least one thread to others, unless there is only one."""
    return max(1, threads - max(1, threads // 4))
