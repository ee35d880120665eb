"""The one thread that holds a worker's leases: it finishes, renews and claims keys in batches."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

import msgspec

from kubeshard.errors import RedisUnavailable
from kubeshard.key import SEPARATOR, Key
from kubeshard.process.logs import log
from kubeshard.process.service import Service
from kubeshard.store.inspection import Serving
from kubeshard.store.queue import SURVEY_EVERY, Claim, KeyQueue, Outcome
from kubeshard_workers.metrics import HUNG
from kubeshard_workers.parking import Parking
from kubeshard_workers.pool import Pool
from kubeshard_workers.quarantine import Quarantine

_TICK = 1.0
_UNFED_TICKS = 5  # a producer that is only starting is not worth a warning
_GATHER = 0.01
_MOST_HUNG_NAMED = 10
_RETRY_REDIS = 0.25
_SHUTDOWN_GRACE = 25  # inside Kubernetes' 30 s


class Dispatcher:
    def __init__(
        self,
        service: Service,
        queue: KeyQueue,
        shards: Sequence[int],
        run_pass: Callable[[Claim], Outcome],
    ) -> None:
        self._service = service
        self._queue = queue
        self._shards = shards
        self._attention = threading.Event()
        self._signals: deque[tuple[int, threading.Event | None]] = deque()
        # The shards being drained, each with the job that waits.
        self._draining: dict[int, threading.Event | None] = {}
        self._outcomes: list[Outcome] = []
        self._next_tick = 0.0
        self._unfed_ticks = 0
        self.pool = Pool(
            service.settings.concurrency,
            run_pass,
            self.nudge,
            share_clusters=len(service.clusters) > 1 or bool(service.clusters.folder),
            share_controllers=len(service.controllers) > 1,
        )
        self._parking = Parking(service, self.pool)
        self._quarantine = Quarantine()
        self._hung: set[Claim] = set()
        self._spare_claimed_at = 0.0

    def nudge(self) -> None:
        if not self._attention.is_set():
            self._attention.set()

    def signal(self, shard: int, drained: threading.Event | None = None) -> None:
        """From any thread: keys are due on this shard. `drained` is set once none is left."""
        self._signals.append((shard, drained))
        self.nudge()

    def drains_every_shard(self) -> bool:
        return len(self._draining) == len(self._shards)

    def serving(self) -> Serving:
        return Serving(
            controllers=[each.name for each in self._service.controllers],
            parked=sorted(self._parking.parked),
            running=len(self.pool.running_for(0)),
            hung=sorted(str(claim.key) for claim in self._hung)[:_MOST_HUNG_NAMED],
            wrong=self._queue.reach.wrong,
        )

    def run(self) -> None:
        self.pool.start()
        try:
            while not self._service.stopping.is_set():
                self._step(claiming=True)
            give_up_at = time.monotonic() + _SHUTDOWN_GRACE
            while time.monotonic() < give_up_at and self._step(claiming=False):
                pass
            with contextlib.suppress(RedisUnavailable):  # it is then found dead a lease later
                self._queue.exchange(leaving=True)
        finally:
            self.pool.close()

    def _step(self, *, claiming: bool) -> bool:
        """One exchange, and the wait for a reason for the next. False when nothing is held."""
        self._attention.clear()
        now = time.monotonic()
        self._take_signals()
        renew: list[Claim] = []
        if ticking := now >= self._next_tick:
            renew = self.pool.running_for(0)
            self._draining |= {shard: None for shard in self._shards if shard not in self._draining}
            self._write_off_hung()
        if ticking or not claiming:
            # Only running keys are renewed, so one that could not start goes to another worker.
            too_old = now - _TICK if claiming else now
            unstarted = self.pool.withdraw(too_old) + self._quarantine.withdraw(too_old)
            self._outcomes += [claim.hand_back() for claim in unstarted]
        self._parking.review()
        state = self.pool.collect()
        self._outcomes += state.outcomes
        self._quarantine.note(self._outcomes)
        try:
            claims, drained, due_in, unfed, bugs = self._queue.exchange(
                outcomes=self._outcomes,
                renew=renew,
                shards=self._draining,
                room=state.room if claiming else 0,
                full=state.full,
                parked=self._parking.shares,
                report=msgspec.json.encode(self.serving()) if ticking else b"",
                ticking=ticking,
            )
            self._outcomes = []
            self.pool.submit(self._quarantine.screen(claims, self._hung))
            _report_bugs(bugs)
            if claiming and self._draining and (state.full or not state.room):
                self._claim_spare(now)
        except RedisUnavailable as outage:
            self._service.pulse(outage)
            self._next_tick = 0
            time.sleep(_RETRY_REDIS)
            return state.busy
        self._service.pulse()
        if ticking:
            self._next_tick = now + _TICK
            self._note_unfed(unfed)
        self._end_jobs(drained)
        if not (claiming or state.busy):
            return False
        waits = [self._next_tick - time.monotonic()]
        if due_in is not None:
            waits.append(due_in)
        if self._draining or state.busy or self._quarantine.waiting:
            waits.append(SURVEY_EVERY)
        self.pool.hungry.wait(_GATHER)  # while there is work in hand, outcomes can share a trip
        self._attention.wait(min(waits))
        return True

    def _claim_spare(self, now: float) -> None:
        """While one namespace's slow passes fill the threads, other namespaces get spare ones."""
        if now - self._spare_claimed_at < SURVEY_EVERY:
            return
        self._spare_claimed_at = now
        room, busy = self.pool.spare_room()
        if room:
            found = self._queue.exchange(
                shards=self._draining, room=room, busy=busy, parked=self._parking.shares
            )
            self.pool.run_spare(self._quarantine.screen(found.claims, self._hung))
            _report_bugs(found.bugs)

    def _take_signals(self) -> None:
        while self._signals:
            shard, job = self._signals.popleft()
            self._draining[shard] = job or self._draining.get(shard)

    def _end_jobs(self, drained: list[int]) -> None:
        for shard in drained:
            if job := self._draining.pop(shard):
                job.set()

    def _note_unfed(self, view: str) -> None:
        self._unfed_ticks = self._unfed_ticks + 1 if view else 0
        if self._unfed_ticks == _UNFED_TICKS:
            cluster, name = view.split(SEPARATOR)
            log.warning(
                f"keys are left waiting, as no producer feeds the view {name}. That ends with an "
                "upgrade; otherwise give producers and workers the same controllers and settings.",
                cluster=cluster,
            )

    def _write_off_hung(self) -> None:
        timeout = self._service.settings.pass_timeout
        known, self._hung = self._hung, set(self.pool.running_for(timeout))
        HUNG.set(len(self._hung))
        for claim in self._hung - known:
            self.pool.set_aside(claim, keep_cluster_share=False, hung=True)
            log.error(
                f"the reconcile has run for over {timeout:g} s and may write no more. "
                "Its key stays leased until it returns.",
                cluster=claim.key.cluster,
                controller=claim.key.controller,
                key=claim.key.name,
            )


def _report_bugs(bugs: list[tuple[Key, str]]) -> None:
    for key, error in bugs:
        log.error(
            f"a Redis script has failed with this key ({error}). This is a bug in kubeshard: "
            "please report it. The key is retried, and others carry on.",
            cluster=key.cluster,
            controller=key.controller,
            key=key.name,
        )
