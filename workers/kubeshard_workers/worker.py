"""The worker process: RQ jobs and bells name shards, the dispatcher claims, the pool reconciles."""

import contextlib

from kubeshard.errors import RedisUnavailable, SetupError
from kubeshard.fingerprint import fingerprint
from kubeshard.key import scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.owners.reply_cache import ReplyCache
from kubeshard.process.service import Service
from kubeshard.recorder import Recorder
from kubeshard.settings import Settings
from kubeshard.store.limit import Limit
from kubeshard.store.queue import KeyQueue, Reach
from kubeshard_workers.dispatcher import Dispatcher
from kubeshard_workers.event_sender import EventSender
from kubeshard_workers.identity_check import IdentityCheck
from kubeshard_workers.passes import Passes
from kubeshard_workers.roll_call import RollCall
from kubeshard_workers.rq_worker import supervise

_OWNER_PAUSE = 7
_BELL_TIMEOUT = 2  # under the connection's own timeout
_STUCK_AFTER_TIMEOUTS = 5


class Worker(Service):
    def __init__(self, settings: Settings, recorder: Recorder | None = None) -> None:
        """`recorder` takes the Kubernetes Events, which by default are sent to the cluster."""
        super().__init__(settings)
        self._shards = settings.shards or tuple(range(settings.shard_count))
        if max(self._shards) >= settings.shard_count:
            raise SetupError(
                f"there is no shard {max(self._shards)}: "
                f"choose --shards from 0-{settings.shard_count - 1}"
            )
        if settings.owner_lifetime <= settings.owner_refresh:
            raise SetupError(
                "owners would expire unrefreshed: raise --owner-lifetime above --owner-refresh"
            )
        self._identities = IdentityCheck(self, self._set_reach)
        self.clusters.prepare_each(self._prepare)
        self._queue = KeyQueue(
            self.store,
            (),  # until their identities are known
            {each.name: [view.name for view in each.views.values()] for each in self.controllers},
            self._shards,
            fleet=fingerprint(settings.clusters_dir or repr(sorted(self.clusters))),
            per_key=[each.name for each in self.controllers if not each.runs_per_object],
        )
        self._events = EventSender(self.clusters, self.store, self.troubles)
        passes = Passes(self, self._queue, recorder or self._events)
        self._dispatcher = Dispatcher(self, self._queue, self._shards, passes.run)

    def stop(self) -> None:
        super().stop()
        self._dispatcher.nudge()

    def work(self) -> None:
        self.start_thread("identities", self._identities.run)
        self.start_thread("roll call", RollCall(self, self._identities.confirmed).run)
        rq = self.start_thread(
            "rq",
            lambda: supervise(self, self._queue.worker, self._shards, self._dispatcher),
        )
        self.start_thread("bell", self._listen)
        self.start_thread("owners", self._refresh_owners)
        self._events.start(self.start_thread)
        self._dispatcher.run()
        self._events.flush()
        rq.join(timeout=2)

    def unhealthy(self) -> str | None:
        # A thread cannot be killed, so only a restart frees its key.
        limit = _STUCK_AFTER_TIMEOUTS * self.settings.pass_timeout
        if stuck := self._dispatcher.pool.running_for(limit):
            return f"the reconcile of {stuck[0].key} has hung for over {limit:g} s"
        return super().unhealthy()

    def _set_reach(self, reach: Reach) -> None:
        self._queue.reach = reach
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
        cache = ReplyCache(self.store, self.settings)
        while not self.stopping.wait(min(_OWNER_PAUSE, self.settings.owner_refresh)):
            with contextlib.suppress(RedisUnavailable):  # the dispatcher reports it
                for cluster in self._identities.confirmed().values():
                    cache.refresh_due(cluster)

    def _listen(self) -> None:
        while not self.stopping.is_set():
            try:
                shard = self._queue.wait_for_bell(self._shards, _BELL_TIMEOUT)
            except RedisUnavailable:  # the dispatcher reports it
                self.stopping.wait(0.5)
            else:
                if shard is not None:
                    self._dispatcher.signal(shard)
