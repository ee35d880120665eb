"""The worker process. It builds its parts, and gives each a thread.

A signal names a shard with due keys, the dispatcher claims those, and the pool runs their passes.
"""

import contextlib
import threading
from functools import partial
from typing import TYPE_CHECKING

from kubeshard.api.fingerprint import fingerprint
from kubeshard.errors import RedisUnavailable, SetupError
from kubeshard.key import scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.traffic import PASS_TIMEOUT
from kubeshard.owners.reply_cache import ReplyCache
from kubeshard.reconcile.backend import RedisBackend
from kubeshard.reconcile.current_pass import Dependencies
from kubeshard.reconcile.events import Recorder
from kubeshard.runtime.service import Service
from kubeshard.settings import Settings
from kubeshard.store.fleet.limit import Limit
from kubeshard.store.fleet.reports import Coverage
from kubeshard.store.owners.cache import OwnerCache
from kubeshard.store.rq_adapter.jobs import DRAIN, RETRY
from kubeshard.store.rq_adapter.worker import Functions, run_jobs
from kubeshard.store.workqueue.history import is_failing
from kubeshard.store.workqueue.messages import Claim, Outcome
from kubeshard.store.workqueue.partitioned_queue import PartitionedQueue
from kubeshard.store.workqueue.queue import Reach
from kubeshard_workers import jobs
from kubeshard_workers.crashes import Trials
from kubeshard_workers.dispatcher import Dispatcher
from kubeshard_workers.event_sender import EventSender
from kubeshard_workers.failures import Failures
from kubeshard_workers.identity_check import IdentityCheck
from kubeshard_workers.lifespans import Lifespans
from kubeshard_workers.parking import Parking
from kubeshard_workers.passes import Passes
from kubeshard_workers.pauses import Pauses
from kubeshard_workers.permits import Permits
from kubeshard_workers.pool import Pool
from kubeshard_workers.roll_call import RollCall
from kubeshard_workers.shares import Shares

if TYPE_CHECKING:
    from kubeshard_workers.daemons.heartbeat import DaemonHeartbeat
    from kubeshard_workers.event_loop import EventLoop

_OWNER_PAUSE = 7
_WAKE_UP_TIMEOUT = 2  # under the connection's own timeout
_STUCK_AFTER_TIMEOUTS = 5


class Worker(Service):
    def __init__(self, settings: Settings, recorder: Recorder | None = None) -> None:
        """`recorder` takes the Kubernetes Events, which by default are sent to the cluster."""
        super().__init__(settings)
        self._shards = _shards_of(settings)
        if settings.owner_lifetime <= settings.owner_refresh:
            raise SetupError(
                "owners would expire unrefreshed: raise --owner-lifetime above --owner-refresh"
            )
        store, errors, controllers = self.store, self.recurring_errors, self.controllers
        self._pauses = Pauses(store, self._set_reach)
        self._identities = IdentityCheck(
            store, self.clusters, controllers, errors, self._pauses.set_reach
        )
        self.clusters.prepare_each(self._prepare)
        self._owner_cache = OwnerCache(store, settings)
        self._events = EventSender(self.clusters, store, errors)
        self._queue = PartitionedQueue(
            store,
            self._shards,
            {each.name: [view.name for view in each.views.values()] for each in controllers},
            per_key=[each.name for each in controllers if not each.runs_per_object],
        )
        self._lifespans = Lifespans(controllers)
        self._loop = self._event_loop_if_needed()
        dependencies = Dependencies(
            self.clusters,
            {each.name: each for each in controllers},
            RedisBackend(store, self._owner_cache),
            recorder or self._events,
            settings.pass_timeout,
            self._lifespans.values,
            self._loop.run_pass if self._loop else None,
        )
        self._daemons = self._daemons_if_needed(dependencies)
        self._timeout_of = dependencies.timeout_of
        failures, log_each = Failures(store, errors), settings.log_level.lower() == "debug"
        self._passes = Passes(dependencies, failures, Trials(store, failures), log_each=log_each)
        shares = Shares(
            settings.concurrency,
            many_clusters=len(self.clusters) > 1 or bool(self.clusters.folder),
            many_controllers=len(controllers) > 1,
        )
        limits = {each.name: each.concurrency for each in controllers if each.concurrency}
        self._permits = Permits(store, self._queue.worker, limits)
        self._pool = Pool(self._run_pass, shares, self._permits)
        parking = Parking(self.clusters, controllers, self._pool, errors, self.stopping)
        fleet = fingerprint(settings.clusters_dir or repr(sorted(self.clusters)))
        coverage = Coverage(fleet, self._shards, [each.name for each in controllers], unserved=())
        self._dispatcher = Dispatcher(
            self._queue, self._pool, parking, coverage, self._timeout_of, self.pulse
        )

    # These two import late, so that a worker without such controllers does not load their code.

    def _event_loop_if_needed(self) -> "EventLoop | None":
        if not any(each.async_functions for each in self.controllers):
            return None
        from kubeshard_workers.event_loop import EventLoop

        return EventLoop()

    def _daemons_if_needed(self, dependencies: Dependencies) -> "DaemonHeartbeat | None":
        if not (self._loop and any(each.daemon_function for each in self.controllers)):
            return None
        from kubeshard_workers.daemons.heartbeat import DaemonHeartbeat

        return DaemonHeartbeat(self._queue, dependencies, self._loop.loop, self.recurring_errors)

    def stop(self) -> None:
        super().stop()
        self._dispatcher.nudge()
        if self._daemons:
            self._daemons.nudge()

    def work(self) -> None:
        if self._loop:
            self._loop.start(self.start_thread)
        with self._lifespans.opened(self._loop):
            self._serve()
            if self._loop:  # a pass that has outlasted the shutdown must not meet a closed client
                self._loop.cancel({str(claim.key) for claim in self._pool.running()})

    def _serve(self) -> None:
        confirmed = self._identities.confirmed
        roll_call = RollCall(self.store, self.controllers, confirmed, self.recurring_errors)
        self.start_thread("pauses", partial(self._pauses.run, self.stopping))
        # Every request needs the identity check, so it outlasts the passes that a stop lets finish.
        all_is_sent = threading.Event()
        self.start_thread("identities", partial(self._identities.run, all_is_sent))
        self.start_thread("roll call", partial(roll_call.run, self.stopping))
        rq = self.start_thread("rq", self._run_jobs)
        self.start_thread("wake-up", self._listen)
        self.start_thread("owners", self._refresh_owners)
        self._events.start(self.start_thread)
        permits = self._permits.limits and self.start_thread("permits", self._pool.keep_permits)
        daemons = self._daemons and self.start_thread(
            "daemons", partial(self._daemons.run, self.stopping)
        )
        self._dispatcher.run(self.stopping)
        if daemons:
            daemons.join()
        if permits:
            self._permits.close()
            permits.join(timeout=1)
        self._events.flush()
        all_is_sent.set()
        rq.join(timeout=2)

    def unhealthy(self) -> str | None:
        def limit(controller: str) -> float:
            return _STUCK_AFTER_TIMEOUTS * self._timeout_of(controller)

        # A thread cannot be killed, so only a restart frees its key.
        if stuck := self._pool.running_longer_than(limit):
            key = stuck[0].key
            return f"the reconcile of {key} has hung for over {limit(key.controller):g} s"
        return (self._loop.unhealthy() if self._loop else None) or super().unhealthy()

    def unready(self) -> str | None:
        opening = self._lifespans.opening
        return f"waiting for {opening}" if opening else super().unready()

    def _run_pass(self, claim: Claim) -> Outcome:
        if self._daemons:
            self._daemons.note_pass(claim.key)
        PASS_TIMEOUT.set(self._timeout_of(claim.key.controller))
        return self._passes.run(claim)

    def _run_jobs(self) -> None:
        signal, is_saturated = self._dispatcher.signal, self._dispatcher.drains_every_shard
        functions: Functions = {
            DRAIN: partial(jobs.drain, self._shards, signal, is_saturated),
            RETRY: partial(jobs.retry, self.store),
        }
        failing = partial(is_failing, self.store)
        suspended, name = self._pauses.is_suspended, self._queue.worker
        run_jobs(self.store.url, name, self._shards, functions, failing, suspended, self.stopping)

    def _set_reach(self, reach: Reach) -> None:
        self._queue.reach = reach
        if self._daemons:
            self._daemons.nudge()
        for shard in self._shards:  # keys may have been left waiting
            self._dispatcher.signal(shard)

    def _prepare(self, cluster: Cluster) -> None:
        self._identities.guard(cluster)
        cluster.timeout = min(cluster.timeout, self.settings.pass_timeout)
        if most := self.settings.cluster_qps:
            cluster.traffic.take_turn = Limit(
                self.store, scoped(cluster.name, "api"), {1: most}
            ).take

    def _refresh_owners(self) -> None:
        cache = ReplyCache(self._owner_cache)
        while not self.stopping.wait(min(_OWNER_PAUSE, self.settings.owner_refresh)):
            with contextlib.suppress(RedisUnavailable):  # the dispatcher reports it
                for cluster in self._identities.confirmed().values():
                    cache.refresh_due(cluster)

    def _listen(self) -> None:
        while not self.stopping.is_set():
            try:
                shard = self._queue.wait_for_work(self._shards, _WAKE_UP_TIMEOUT)
            except RedisUnavailable:  # the dispatcher reports it
                self.stopping.wait(0.5)
            else:
                if shard is not None:
                    self._dispatcher.signal(shard)


def _shards_of(settings: Settings) -> tuple[int, ...]:
    shards = settings.shards or tuple(range(settings.shard_count))
    if max(shards) >= settings.shard_count:
        raise SetupError(
            f"there is no shard {max(shards)}: choose --shards from 0-{settings.shard_count - 1}"
        )
    return shards
