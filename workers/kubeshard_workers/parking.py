"""Leaves the keys of a cluster that does not answer in Redis, and probes it instead.

While a 429 holds back one kind, only the keys of the controllers that need it are left there.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from kubeshard.api.controller import Controller
from kubeshard.errors import ApiError, ClusterUnavailable, RedisUnavailable
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.fleet import Fleet
from kubeshard.log import RecurringErrors
from kubeshard.store.workqueue.messages import OUTSIDE, Claim
from kubeshard.store.workqueue.queue import shares_of
from kubeshard_workers.metrics import PARKED
from kubeshard_workers.pool import Pool

_REVIEW_EVERY = 0.05
_SLOW = 0.25
_SILENT = 1.0
_PROBE_TIMEOUT = 5
_LONGEST_PAUSE = 4


class Parking:
    def __init__(
        self,
        clusters: Fleet,
        controllers: Sequence[Controller[Any]],
        pool: Pool,
        recurring_errors: RecurringErrors,
        stopping: threading.Event,
    ) -> None:
        self._clusters = clusters
        self._controllers = controllers
        self._recurring_errors = recurring_errors
        self._stopping = stopping
        self._pool = pool
        self._probed_since: dict[Cluster, float] = {}
        self._reviewed_at = 0.0
        self.parked: set[str] = set()
        self.shares: set[str] = set()
        """The clusters and subqueues for which nothing is to be claimed."""

    def review(self) -> None:
        if (now := time.monotonic()) - self._reviewed_at < _REVIEW_EVERY:
            return
        self._reviewed_at, clusters = now, self._clusters.snapshot()
        parked = {name for name, cluster in clusters.items() if self._is_parked(cluster, now)}
        throttled = self._throttled_subqueues(clusters)
        # Where every controller is throttled, the cluster is as good as parked, and is shown so.
        per_cluster = Counter(name for name, _ in throttled)
        parked |= {name for name, n in per_cluster.items() if n == len(self._controllers)}
        for name in parked - self.parked:
            PARKED.labels(name).set(1)
        for name in self.parked - parked:
            PARKED.remove(name)
        self.parked, self.shares = parked, {shares_of(name, "")[0] for name in parked}
        for controller in self._controllers if parked else ():
            place = controller.own_view.mapping.place
            subqueues = (name for name in clusters if place(name)[0] in parked)
            self.shares.update(shares_of(name, controller.name)[2] for name in subqueues)
        waiting = Counter(
            claim.key[:2]
            for claim in self._pool.running_for(_SLOW)
            if self._make_way(claim, clusters, now)
        )
        # A controller whose passes wait for some other kind gets only so many extra threads.
        throttled.update(subqueue for subqueue, n in waiting.items() if n >= self._pool.size)
        self.shares.update(shares_of(*subqueue)[2] for subqueue in throttled)

    def _throttled_subqueues(self, clusters: dict[str, Cluster]) -> set[tuple[str, str]]:
        """Each cluster and controller for which a 429 holds back the controller's own kind."""
        held = {
            (name, *kind) for name, each in clusters.items() for kind in each.traffic.held_kinds()
        }
        return {
            (name, controller.name)
            for controller in (self._controllers if held else ())
            for view in [controller.own_view]
            for name in clusters
            if (view.mapping.place(name)[0], view.source.api, view.resource.__plural__) in held
        }

    def _make_way(self, claim: Claim, clusters: dict[str, Cluster], now: float) -> bool:
        """Replaces the thread of a slow pass that only waits. True if that may be for a 429."""
        if claim.waits_on == OUTSIDE:
            if now - claim.waits_since > _SLOW:
                self._pool.set_aside(claim, keep_cluster_share=False)
        elif cluster := clusters.get(claim.waits_on or claim.key.cluster):
            if cluster.traffic.waiting_for_a_kind:  # the cluster's other kinds need its share
                self._pool.set_aside(claim, keep_cluster_share=False)
                return True
            if len(clusters) > 1 and cluster.traffic.is_slow(_SLOW):
                self._pool.set_aside(claim, keep_cluster_share=True)
        return False

    def _is_parked(self, cluster: Cluster, now: float) -> bool:
        traffic = cluster.traffic
        if cluster not in self._probed_since and traffic.is_silent(_SILENT):
            self._probed_since[cluster] = now
            threading.Thread(target=self._probe, args=[cluster], name="probe", daemon=True).start()
        unanswered = now - self._probed_since.get(cluster, math.inf) > _SILENT
        return unanswered or traffic.down is not None or traffic.held_until > now

    def _probe(self, cluster: Cluster) -> None:
        pause = 0.1
        while self._clusters.get(cluster.name) is cluster and not self._stopping.is_set():
            try:
                cluster.probe(_PROBE_TIMEOUT)
            except ClusterUnavailable as outage:
                cluster.traffic.down = outage
                self._recurring_errors.report(cluster, outage, cluster=cluster.name)
                self._stopping.wait(pause := min(_LONGEST_PAUSE, 2 * pause))
                continue
            except (ApiError, RedisUnavailable):  # the passes will say what is wrong
                pass
            self._recurring_errors.clear(cluster, cluster=cluster.name)
            break
        cluster.traffic.down = None
        del self._probed_since[cluster]
