"""The producer process: keeps its share of the watches running."""

import time
from collections.abc import Callable
from functools import partial

from kubeshard.api.scope import SharedView
from kubeshard.api.view import View
from kubeshard.errors import KubeshardError, RedisUnavailable
from kubeshard.key import SEPARATOR, scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.runtime.service import Service
from kubeshard.settings import Settings
from kubeshard.store.cache.writer import CacheWriter
from kubeshard.store.fleet.pauses import is_paused
from kubeshard.store.fleet.reports import LISTING, WatchState
from kubeshard.store.inspection.overview import overview
from kubeshard.store.scopes.writer import ScopeWriter
from kubeshard.store.upgrade.format_1 import free_old_keys
from kubeshard.store.watches.leases import WatchLeases
from kubeshard.store.workqueue.backlog import backlogs
from kubeshard.store.workqueue.busy_partitions import post_busy_partitions
from kubeshard_producer.metrics import InstallationMetrics, forget_watch, report_state
from kubeshard_producer.missing_views import MissingViews
from kubeshard_producer.shared_watch import SharedWatch
from kubeshard_producer.tenure import Tenure
from kubeshard_producer.wanted import wanted_watches
from kubeshard_producer.watch import Watch

_HEARTBEAT = 0.5
_REPORT_EVERY = 3
_LOOK_FOR_OLD_KEYS_EVERY = 5
# The heartbeat while old cache data is being deleted in steps, or while a cluster's identity is
# about to arrive.
_SOON = 0.02
_MOST_STUCK_THREADS = 10


class Producer(Service):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._leases = WatchLeases(self.store)
        self._tenure = Tenure(self.store, self.recurring_errors)
        self._missing_views = MissingViews(self.recurring_errors)
        self._fleet: dict[str, Cluster] | None = None
        self._clusters: dict[str, Cluster] = {}
        """The clusters that this producer may read, as `Tenure` decides."""
        self._wanted: dict[str, list[View]] = {}
        self._running: dict[tuple[str, str, Cluster], Watch] = {}
        self._awaited: list[str] = []
        """The clusters whose watches cannot start until their identity has been read."""
        self._reported: object = None
        self._report_at = 0.0
        self.clusters.prepare_each(self._prepare)

    def _prepare(self, cluster: Cluster) -> None:
        cluster.timeout = min(cluster.timeout, self.settings.watch_silence)

    def work(self) -> None:
        installation = InstallationMetrics(self.store, self.clusters, self.controllers)
        if self.store.is_partitioned:
            post = partial(post_busy_partitions, self.store, self.clusters)
            self.start_thread("busy partitions", partial(self._each_second, post))
        connected_since = free_at = time.monotonic()
        with report_state(installation, self._leases, self._states):
            while not self.stopping.is_set():
                is_freeing = False
                try:
                    self._hold(self._renew())
                    self._awaited = self._tenure.starting
                    self._missing_views.note(self._leases.missing_views)
                    if (now := time.monotonic()) >= free_at:
                        is_freeing = free_old_keys(self.store, now - connected_since)
                        free_at = now if is_freeing else now + _LOOK_FOR_OLD_KEYS_EVERY
                    self.pulse()
                except RedisUnavailable as outage:
                    connected_since = time.monotonic()
                    self.pulse(outage)
                is_hurried = is_freeing or self._leases.is_purging or self._tenure.starting
                self.stopping.wait(_SOON if is_hurried else _HEARTBEAT)
        self._hold({})
        try:
            self._leases.leave()
        except RedisUnavailable as outage:  # the leases run out by themselves
            self.pulse(outage)

    def _renew(self) -> dict[str, str]:
        """Renews this producer's watch leases.

        Returns the lease token of each watch that it holds.
        """
        readable = self._tenure.renew(fleet := self.clusters.snapshot())
        is_current = self._fleet is fleet and self._clusters == readable
        tokens = self._leases.renew(self._report_if_due()) if is_current else None
        while tokens is None:
            self._fleet, self._clusters = fleet, readable
            before = self._wanted
            self._wanted = wanted_watches(self.controllers, fleet, self._leases.requests)
            for watch in before.keys() - self._wanted.keys():
                forget_watch(watch)
            names = {
                watch: [scoped(watch.partition(SEPARATOR)[0], view.name) for view in views]
                for watch, views in self._wanted.items()
            }
            unreadable = fleet.keys() - readable.keys()
            barred = {
                watch
                for watch, views in self._wanted.items()
                for home in [watch.partition(SEPARATOR)[0]]
                if unreadable & {home, views[0].mapping.place(home)[0]}
            }
            self._leases.want(names, self.clusters.named, barred)
            tokens = self._leases.renew()
        return tokens

    def unhealthy(self) -> str | None:
        watches = self._running.values()
        # A stuck thread keeps its objects in memory, and only a restart frees them. But a restart
        # during a list would get stuck on the same objects again, so that is finished first.
        stuck = sum(watch.guard.stuck_threads for watch in watches)
        if stuck > _MOST_STUCK_THREADS and all(each.state != LISTING for each in self._states()):
            return f"{stuck} threads are stuck in key functions or views"
        dead = [watch.name for watch in watches if watch.has_died()]
        return f"the watch of {dead[0]} has ended" if dead else super().unhealthy()

    def unready(self) -> str | None:
        # A watch that has reported an error counts: one bad cluster must not block a rollout.
        starting = [watch.name for watch in self._running.values() if watch.starting]
        starting += self._awaited
        return super().unready() or (f"listing {', '.join(starting)}" if starting else None)

    def pages(self) -> dict[str, Callable[[], object]]:
        return {"/backlog": self._workable_backlog, "/watches": self._states}

    def _workable_backlog(self) -> dict[str, int]:
        """For an autoscaler. More workers would not help what is paused or does not answer."""
        whole = overview(self.store)
        stuck, paused = whole.unreachable(), whole.pauses
        due = (
            each.due
            for each in backlogs(self.store)
            if not (each.cluster in stuck or is_paused(paused, each.cluster, each.controller))
        )
        return {"due": sum(due)}

    def _states(self) -> list[WatchState]:
        return [watch.state() for watch in self._running.values()]

    def _report_if_due(self) -> list[WatchState] | None:
        states, now = self._states() + self._missing_views.states, time.monotonic()
        outline = [(each.cluster, each.watch, each.state) for each in states]
        if outline == self._reported and now < self._report_at:
            return None
        self._reported, self._report_at = outline, now + _REPORT_EVERY
        return states

    def _hold(self, tokens: dict[str, str]) -> None:
        """Starts and stops threads, so that exactly the watches with these lease tokens run."""
        before, running = self._running, {}
        absent, with_unfilled_scopes = set(), self._leases.with_unfilled_scopes
        busy = sum(watch.call is not None for watch in before.values())
        for name, token in tokens.items():
            views, home = self._wanted[name], name.partition(SEPARATOR)[0]
            place, namespace = views[0].mapping.place(home)
            # New credentials make a new `Cluster`, and so a new connection.
            if (cluster := self._clusters.get(place)) is None:
                absent.add(place)
                continue
            watch = before.get((name, token, cluster))
            if watch is None or watch.needs_a_successor(busy):
                watch = self._new_watch(home, cluster, namespace, views, token, watch)
                watch.start()
            if isinstance(watch, SharedWatch) and name in with_unfilled_scopes:
                watch.note_unfilled_scopes()
            running[name, token, cluster] = watch
        for lease in before.keys() - running.keys():
            before[lease].stop()
            before[lease].guard.close()
        self._running = running
        if absent:
            problem = (
                f"a controller watches the cluster {min(absent)}, which is not served: add it."
            )
            self.recurring_errors.report("absent", KubeshardError(problem))
        else:
            self.recurring_errors.clear("absent")

    def _new_watch(
        self,
        home: str,
        cluster: Cluster,
        namespace: str,
        views: list[View],
        token: str,
        predecessor: Watch | None,
    ) -> Watch:
        common = self.recurring_errors, self.settings.watch_silence, predecessor
        if isinstance(view := views[0], SharedView):
            return SharedWatch(
                home, cluster, view, ScopeWriter(self.store, home, view, token), *common
            )
        writer = CacheWriter(self.store, home, views, token)
        return Watch(home, cluster, namespace, views, writer, *common)
