"""The thread that keeps a worker's leases on its daemons, and brings it their objects.

The worker has one lease for each subqueue, however many daemons it runs there. The heartbeat has a
thread of its own so that a coroutine that blocks the event loop costs no lease: its daemons could
not be cancelled, and a second worker would start them again.
"""

import asyncio
import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from kubeshard.api.controller import Controller
from kubeshard.errors import RedisUnavailable, ScriptError
from kubeshard.key import Key, scoped
from kubeshard.log import RecurringErrors
from kubeshard.reconcile.backend import RedisBackend
from kubeshard.reconcile.current_pass import Dependencies
from kubeshard.store.connection import Store
from kubeshard.store.daemons import leases
from kubeshard.store.daemons.messages import Beat, BeatReply, Report
from kubeshard.store.timing import LEASE
from kubeshard.store.visits import Visits
from kubeshard.store.workqueue.during_pass import Intent
from kubeshard.store.workqueue.messages import Claim
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard_workers.daemons.daemon import Shared
from kubeshard_workers.daemons.held import HeldDaemons

_BEAT_EVERY = 1.0
_LEAST_GAP = 0.1
"""Between two heartbeats of a subqueue, unless Redis has said that there is more to do."""
_TO_CLEAN_UP = 1.0
"""Daemons are cancelled this long before their lease would run out."""
_SHUTDOWN_GRACE = 25
_THREADS_PER_CLUSTER = 32
_MOST_BEATS, _MOST_REPORTS = 50, 500  # in one script


class _Backend(RedisBackend):
    """It checks the daemon's lease in place of the key's."""

    def before_acting(self, claim: Claim, intent: Intent) -> None:
        leases.before_acting(self._store, claim.key, int(claim.token), intent)


class _Lease:
    """The heartbeat's side of one subqueue."""

    def __init__(self, cluster: str, controller: str, held: HeldDaemons) -> None:
        self.cluster, self.subqueue = cluster, scoped(cluster, controller)
        self.held = held
        self.is_leaving = self.has_left = False
        self.due_at = self.sent_at = 0.0
        self.reports: deque[Report] = deque()
        """The event loop adds to it."""
        self._unconfirmed: dict[str, Report] = {}
        self._start_over()

    def next_beat(self, most_reports: int) -> Beat:
        self.sent_at = time.monotonic()
        self.due_at = self.sent_at + _BEAT_EVERY
        while self.reports:
            report = self.reports.popleft()
            self._unconfirmed[report.full_name] = report
        self._number += 1
        reports = list(islice(self._unconfirmed.values(), most_reports))
        return Beat(
            self.subqueue, self._token, self._number, self._answered, self.is_leaving, reports
        )

    def note_reply(self, beat: Beat, reply: BeatReply) -> None:
        self._answered = beat.number
        for report in beat.reports:
            del self._unconfirmed[report.full_name]
        if reply.is_lost:
            self.has_left = beat.is_leaving
            self._start_over()
        wait = 0 if self._unconfirmed else reply.wait_ms
        if wait is not None:
            self.due_at = min(self.due_at, time.monotonic() + wait / 1000)

    def _start_over(self) -> None:
        self._token = 1 + secrets.randbelow(10**12)  # Lua prints such a number exactly
        self._number = self._answered = 0


class DaemonHeartbeat:
    def __init__(
        self,
        queue: WorkQueue,
        dependencies: Dependencies,
        loop: asyncio.AbstractEventLoop,
        recurring_errors: RecurringErrors,
    ) -> None:
        """`queue` has the worker's name, and says where it may work."""
        self._queue, self._store = queue, queue.store
        self._loop = loop
        self._recurring_errors = recurring_errors
        backend = _Backend(self._store, dependencies.backend.owner_cache)
        self._dependencies = dependencies._replace(backend=backend)
        self._controllers = [c for c in dependencies.controllers.values() if c.daemon_function]
        self._views = {c.name: [view.name for view in c.views.values()] for c in self._controllers}
        self._leases: dict[tuple[str, str], _Lease] = {}
        # Each cluster has its own threads, so that a slow one holds up no other's daemons.
        self._threads: defaultdict[str, ThreadPoolExecutor] = defaultdict(
            partial(ThreadPoolExecutor, _THREADS_PER_CLUSTER, "daemon calls")
        )
        self._visits: Visits[None] = Visits()
        self._attention = threading.Event()

    def note_pass(self, key: Key) -> None:
        """From any thread. The key's object may have changed, so its daemon should hear soon."""
        if lease := self._leases.get(key[:2]):
            self._hurry(lease)

    def nudge(self) -> None:
        """From any thread: the worker's reach has changed, or it is stopping."""
        for lease in list(self._leases.values()):
            self._hurry(lease)
        self._attention.set()

    def run(self, stopping: threading.Event) -> None:
        """Returns once all daemons have stopped, or have had their time to."""
        while not stopping.is_set():
            self._step(self._queue.reach.clusters)
            self._wait()
        give_up_at = time.monotonic() + _SHUTDOWN_GRACE
        self._step(())
        while self._leases and time.monotonic() < give_up_at:
            self._wait()
            self._step(())

    def _step(self, clusters: Collection[str]) -> None:
        self._attention.clear()
        self._follow(clusters)
        now, due = time.monotonic(), defaultdict[Store, list[_Lease]](list)
        with suppress(RedisUnavailable):  # the dispatcher reports it
            for lease in self._leases.values():
                if lease.due_at <= now:
                    due[self._store.of(lease.cluster)].append(lease)
            self._visits.make({each: partial(self._beat, each, due[each]) for each in due})
        self._drop_those_that_have_left()

    def _wait(self) -> None:
        now = time.monotonic()
        soonest = min((each.due_at for each in self._leases.values()), default=now + _BEAT_EVERY)
        # A lease stays overdue while its primary has yet to answer an earlier call.
        self._attention.wait(soonest - now if soonest > now else _LEAST_GAP)

    def _follow(self, clusters: Collection[str]) -> None:
        """Joins the subqueues of these clusters, and begins to leave all others."""
        for cluster in clusters:
            for controller in self._controllers:
                if (cluster, controller.name) not in self._leases:
                    self._leases[cluster, controller.name] = self._new_lease(cluster, controller)
        for lease in self._leases.values():
            was_leaving, lease.is_leaving = lease.is_leaving, lease.cluster not in clusters
            if lease.is_leaving and not was_leaving:  # this must not wait for Redis
                self._loop.call_soon_threadsafe(lease.held.keep_only, 0)

    def _drop_those_that_have_left(self) -> None:
        for name, lease in list(self._leases.items()):
            if lease.is_leaving and lease.has_left and not lease.held.tasks:
                del self._leases[name]
                if all(each.cluster != lease.cluster for each in self._leases.values()):
                    self._threads.pop(lease.cluster).shutdown(wait=False)

    def _new_lease(self, cluster: str, controller: Controller[Any]) -> _Lease:
        def report(each: Report) -> None:
            lease.reports.append(each)
            self._hurry(lease)

        shared = Shared(controller, self._threads[cluster], report)
        lease = _Lease(cluster, controller.name, HeldDaemons(cluster, shared, self._dependencies))
        return lease

    def _hurry(self, lease: _Lease) -> None:
        if lease.due_at > (soon := lease.sent_at + _LEAST_GAP):
            lease.due_at = soon
            self._attention.set()

    def _beat(self, partition: Store, due: Sequence[_Lease]) -> None:
        for start in range(0, len(due), _MOST_BEATS):
            group = due[start : start + _MOST_BEATS]
            beats = [each.next_beat(_MOST_REPORTS // len(group)) for each in group]
            reach, worker = self._queue.reach, self._queue.worker
            try:
                replies = leases.heartbeat(partition, worker, beats, reach, self._views)
            except RedisUnavailable as outage:
                if isinstance(outage, ScriptError):
                    self._recurring_errors.report_in_status("daemons", outage)
                for lease in due[start:]:
                    # Without Redis, a lease that is being given up is left to run out.
                    lease.has_left = lease.is_leaving
                    lease.due_at = time.monotonic() + 2 * _LEAST_GAP
                raise
            self._recurring_errors.clear("daemons")
            for lease, beat, reply in zip(group, beats, replies, strict=True):
                if not reply.is_lost:
                    lease.held.valid_until = lease.sent_at + LEASE - _TO_CLEAN_UP
                self._loop.call_soon_threadsafe(lease.held.apply, reply, beat.token, beat.reports)
                lease.note_reply(beat, reply)
        if any(each.due_at < each.sent_at + _LEAST_GAP for each in due):
            self._attention.set()  # there is more to do, so `_wait` must not pause
