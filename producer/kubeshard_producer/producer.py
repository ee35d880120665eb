"""The producer process: keeps its share of the watches running."""

from collections import defaultdict

from kubeshard.errors import KubeshardError, RedisUnavailable
from kubeshard.key import SEPARATOR, scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.process.service import Service
from kubeshard.settings import Settings
from kubeshard.store.feed import Feed, WatchLeases
from kubeshard.view import Source, View
from kubeshard_producer.metrics import report_state
from kubeshard_producer.watch import Watch

_HEARTBEAT = 0.5


class Producer(Service):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        by_source: dict[Source, list[View]] = defaultdict(list)
        declared = (
            view for each in self.controllers for view in (*each.views.values(), *each.shares)
        )
        for view in dict.fromkeys(declared):
            by_source[view.source].append(view)
        self._wanted: dict[str, tuple[Cluster, list[View]]] = {
            scoped(cluster.name, str(source)): (cluster, views)
            for cluster in self.clusters.values()
            for source, views in by_source.items()
        }
        self._leases = WatchLeases(
            self.store,
            {
                name: [scoped(cluster.name, view.name) for view in views]
                for name, (cluster, views) in self._wanted.items()
            },
        )
        self._running: dict[tuple[str, str], Watch] = {}

    def work(self) -> None:
        lanes = [(cluster, each.name) for cluster in self.clusters for each in self.controllers]
        with report_state(self.store, self._leases, lanes, self._following):
            while not self.stopping.is_set():
                try:
                    self._hold(self._leases.renew())
                    self._report_unfed()
                    self.pulse()
                except RedisUnavailable as outage:
                    self.pulse(outage)
                self.stopping.wait(_HEARTBEAT)
        self._hold({})
        try:
            self._leases.leave()
        except RedisUnavailable as outage:  # the leases run out by themselves
            self.pulse(outage)

    def unhealthy(self) -> str | None:
        dead = [watch.name for watch in self._running.values() if watch.has_died()]
        return f"the watch of {dead[0]} has ended" if dead else super().unhealthy()

    def unready(self) -> str | None:
        # A watch that has reported its trouble counts: one bad cluster must not block a rollout.
        starting = [watch.name for watch in self._running.values() if watch.starting]
        return super().unready() or (f"listing {', '.join(starting)}" if starting else None)

    def _following(self) -> dict[str, bool]:
        return {name: watch.following for (name, _), watch in self._running.items()}

    def _report_unfed(self) -> None:
        if not self._leases.unfed:
            self.troubles.clear("unfed")
            return
        cluster, view = self._leases.unfed[0].split(SEPARATOR)
        problem = KubeshardError(
            f"the watch for {view} in {cluster} is held by a producer that does not feed it. "
            "That ends with an upgrade; otherwise give all producers the same controllers."
        )
        self.troubles.report("unfed", problem)

    def _hold(self, tokens: dict[str, str]) -> None:
        running = {}
        for lease, watch in self._running.items():
            if lease in tokens.items():
                running[lease] = watch
            else:
                watch.stop()
        for name, token in tokens.items() - running.keys():
            cluster, views = self._wanted[name]
            feed = Feed(self.store, cluster.name, views, token)
            watch = Watch(cluster, views, feed, self.troubles, self.settings.watch_silence)
            watch.start()
            running[name, token] = watch
        self._running = running
