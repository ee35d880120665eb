"""The one thread of a worker that talks to the work queue.

It works in steps. A step makes an *exchange* with Redis: it hands in the outcomes of finished
passes, and claims as many keys as the pool of threads has room for.

It claims only from shards for which it has had a *signal*. Whoever enqueues a key sends one, as an
item on a Redis list or as a job of the RQ job queue, and other threads pass it on to `signal`.
Once a second, a step is also a *tick*. That renews the leases of running passes, and looks at all
shards, in case a signal was lost.
"""

import contextlib
import heapq
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from kubeshard.errors import RedisUnavailable
from kubeshard.key import SEPARATOR, Key
from kubeshard.log import log
from kubeshard.store.fleet.reports import Coverage, Serving, WorkerDetails
from kubeshard.store.workqueue.messages import Claim, KeyBug, Outcome
from kubeshard.store.workqueue.queue import SURVEY_EVERY, WorkQueue
from kubeshard_workers.membership import Membership
from kubeshard_workers.metrics import HUNG, show_limits
from kubeshard_workers.parking import Parking
from kubeshard_workers.pool import Pool
from kubeshard_workers.quarantine import Quarantine

_TICK = 1.0
_TICKS_WITHOUT_PRODUCER = 5  # before a warning, since a producer may only be starting
_GATHER_OUTCOMES_FOR = 0.03
_MOST_HUNG_NAMED = 10
_MOST_LIMITS_NAMED = 20
_RETRY_REDIS = 0.25
_SHUTDOWN_GRACE = 25  # Kubernetes kills a pod after 30 s


class Dispatcher:
    def __init__(
        self,
        queue: WorkQueue,
        pool: Pool,
        parking: Parking,
        coverage: Coverage,
        timeout_of: Callable[[str], float],
        pulse: Callable[[RedisUnavailable | None], None],
    ) -> None:
        """`timeout_of` takes a controller. `pulse` hears after each step if Redis has answered."""
        self._queue = queue
        self._pool = pool
        self._parking = parking
        self._coverage = coverage
        self._timeout_of = timeout_of
        self._pulse = pulse
        self._membership = Membership(queue.store, queue.worker)
        self._quarantine = Quarantine()
        self._attention = threading.Event()
        self._signals: deque[tuple[int, threading.Event | None]] = deque()
        self._draining: dict[int, threading.Event | None] = {}
        """The shards that may have due keys. If an RQ job gave the signal, that job is shown as
        running until its event is set, which happens when the shard has no due keys left."""
        self._outcomes: list[Outcome] = []
        """They are kept until Redis has confirmed them."""
        self._hung: set[Claim] = set()
        self._may_claim = False
        self._next_tick = self._spare_claimed_at = 0.0
        self._ticks_without_producer = 0

    def nudge(self) -> None:
        """From any thread: ends the wait for the next step."""
        if not self._attention.is_set():
            self._attention.set()

    def signal(self, shard: int, drained: threading.Event | None = None) -> None:
        """From any thread: keys are due on this shard. `drained` is set once none is left."""
        self._signals.append((shard, drained))
        self.nudge()

    def drains_every_shard(self) -> bool:
        return len(self._draining) == len(self._coverage.shards)

    def run(self, stopping: threading.Event) -> None:
        self._pool.start(on_outcome=self.nudge)
        while not stopping.is_set():
            self._step(is_stopping=False)
        give_up_at = time.monotonic() + _SHUTDOWN_GRACE
        while time.monotonic() < give_up_at and self._step(is_stopping=True):
            pass
        # If Redis is away, the other workers notice later that this one has stopped calling.
        with contextlib.suppress(RedisUnavailable):
            self._membership.leave(self._details())

    def _step(self, *, is_stopping: bool) -> bool:
        """Makes an exchange, and waits until there is a reason for the next step.

        Returns False if the worker is stopping and holds no more keys.
        """
        self._attention.clear()
        now = time.monotonic()
        self._take_signals()
        if is_tick := now >= self._next_tick:
            self._draining = dict.fromkeys(self._coverage.shards) | self._draining
            self._note_hung_passes()
        if is_tick or is_stopping:
            self._hand_back_unstarted(claimed_before=now if is_stopping else now - _TICK)
        self._parking.review()
        pool = self._pool.collect()
        self._outcomes += pool.outcomes
        self._quarantine.note(self._outcomes)
        try:
            if is_tick:
                self._may_claim = self._membership.renew(self._details())
            is_claiming = self._may_claim and not is_stopping
            exchange = self._queue.exchange(
                outcomes=self._outcomes,
                renew=self._pool.running() if is_tick else (),
                shards=self._draining if self._may_claim else (),
                room=pool.room if is_claiming else 0,
                quotas=pool.quotas,
                parked=self._parking.shares,
                check_copies=is_tick,
            )
            self._outcomes = []
            self._pool.submit(self._quarantine.screen(exchange.claims, self._hung))
            _report_bugs(exchange.bugs)
            if is_claiming and self._draining and pool.busy:
                self._claim_spare(now)
        except RedisUnavailable as outage:
            self._pulse(outage)
            self._next_tick = 0  # so that the leases are renewed as soon as Redis is back
            time.sleep(_RETRY_REDIS)
            return pool.busy
        self._pulse(None)
        if is_tick:
            self._next_tick = now + _TICK
            self._note_missing_producer(exchange.view_without_producer)
        for shard in exchange.drained:
            if job := self._draining.pop(shard):
                job.set()
        if is_stopping and not pool.busy:
            return False
        self._wait(exchange.wait, is_busy=pool.busy)
        return True

    def _wait(self, next_deadline: float | None, *, is_busy: bool) -> None:
        waits = [self._next_tick - time.monotonic()]
        if next_deadline is not None:
            waits.append(next_deadline)
        if self._draining or is_busy or self._quarantine.waiting:
            waits.append(SURVEY_EVERY)
        # While claimed keys still wait for a thread, there is no hurry to claim more. Outcomes can
        # then pile up for a moment, and share one exchange.
        self._pool.nothing_queued.wait(_GATHER_OUTCOMES_FOR)
        self._attention.wait(min(waits))

    def _take_signals(self) -> None:
        while self._signals:
            shard, job = self._signals.popleft()
            self._draining[shard] = job or self._draining.get(shard)

    def _hand_back_unstarted(self, claimed_before: float) -> None:
        """Only the leases of running passes are renewed. Other keys go back to the queue."""
        waiting = self._pool.withdraw(claimed_before) + self._quarantine.withdraw(claimed_before)
        self._outcomes += [claim.hand_back() for claim in waiting]

    def _claim_spare(self, now: float) -> None:
        """Makes a second exchange, for keys of the namespaces that have no pass running here.

        While one namespace's slow passes fill the pool, it runs a few of those beyond its limits.
        """
        if now - self._spare_claimed_at < SURVEY_EVERY:
            return
        self._spare_claimed_at = now
        room, busy, quotas = self._pool.spare_room()
        if room:
            exchange = self._queue.exchange(
                shards=self._draining,
                room=room,
                quotas=quotas,
                busy=busy,
                parked=self._parking.shares,
            )
            self._pool.run_spare(self._quarantine.screen(exchange.claims, self._hung))
            _report_bugs(exchange.bugs)

    def _details(self) -> WorkerDetails:
        limit, limits = self._pool.limits()
        limits = [each for each in limits if each.cluster in self._queue.reach.clusters]
        show_limits(limit, limits)
        # Redis keeps this for each worker, so it must not grow with the number of clusters.
        busiest = heapq.nlargest(_MOST_LIMITS_NAMED, limits, lambda each: each.running)
        serving = Serving(
            parked=sorted(self._parking.parked),
            running=len(self._pool.running()),
            hung=sorted(str(claim.key) for claim in self._hung)[:_MOST_HUNG_NAMED],
            wrong=self._queue.reach.wrong,
            limit=limit,
            limits=busiest,
        )
        return WorkerDetails(replace(self._coverage, unserved=self._queue.reach.unserved), serving)

    def _note_missing_producer(self, view: str) -> None:
        self._ticks_without_producer = self._ticks_without_producer + 1 if view else 0
        if self._ticks_without_producer == _TICKS_WITHOUT_PRODUCER:
            cluster, name = view.split(SEPARATOR)
            log.warning(
                f"keys are left waiting, as no producer fills the view {name}. That ends with an "
                "upgrade; otherwise give producers and workers the same controllers and settings.",
                cluster=cluster,
            )

    def _note_hung_passes(self) -> None:
        """Python cannot end a thread, so the pool stops counting each pass that hangs."""
        known, self._hung = self._hung, set(self._pool.running_longer_than(self._timeout_of))
        HUNG.set(len(self._hung))
        for claim in self._hung - known:
            self._pool.set_aside(claim, hung=True)
            log.error(
                f"the reconcile has run for over {self._timeout_of(claim.key.controller):g} s "
                "and may write no more. Its key stays leased until it returns.",
                cluster=claim.key.cluster,
                controller=claim.key.controller,
                key=claim.key.name,
            )


def _report_bugs(bugs: Sequence[KeyBug]) -> None:
    for bug in bugs:
        cluster, controller, name = Key.parse(bug.key)
        log.error(
            f"a Redis script has failed with this key ({bug.error}). This is a bug in kubeshard: "
            "please report it. The key is retried, and others carry on.",
            cluster=cluster,
            controller=controller,
            key=name,
        )
