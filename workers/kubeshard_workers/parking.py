"""Keeps a cluster that is down, slow or throttling from tying up this worker's threads.

To park a cluster is to stop claiming its keys. They stay due in Redis, where they use no thread and
build up no backoff, and they run as soon as the cluster is back. The dispatcher calls `review`
before each exchange with Redis, and claims nothing for `shares`. There are three cases:

- The cluster does not answer. After a failed request, or a second with no answer, a thread starts
  to probe `/readyz`. If the probe fails, or has no answer within another second, the cluster is
  parked until a probe is answered.
- The cluster answers 429. If the Retry-After applies to the whole cluster (`Traffic.throttled`
  decides that), it is parked for that long. If it applies to one kind, only the controllers that
  reconcile that kind are left out.
- A running pass is waiting for a slow cluster, a Retry-After or an outside service. It cannot be
  interrupted, so the pool is told to set it aside and to run another in its place.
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
_SLOW_AFTER = 0.25
_SILENT_AFTER = 1.0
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
        """The clusters that a thread is probing, each with the time at which it began."""
        self._reviewed_at = 0.0
        self.parked: set[str] = set()
        """The names of the parked clusters, for `kubeshard status` and the metrics."""
        self.shares: set[str] = set()
        """The clusters and subqueues not to claim keys for, as `shares_of` names them."""

    def review(self) -> None:
        """Brings `parked` and `shares` up to date, and sets aside the passes that only wait."""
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
        # A controller may read its objects from another cluster than its keys', such as a hub. If
        # that one is parked, its keys cannot make progress in any cluster that depends on it.
        for controller in self._controllers if parked else ():
            place = controller.own_view.mapping.place
            subqueues = (name for name in clusters if place(name)[0] in parked)
            self.shares.update(shares_of(name, controller.name)[2] for name in subqueues)
        self.shares.update(shares_of(*subqueue)[2] for subqueue in throttled)
        for claim, is_unusual in self._pool.slow().items():
            self._set_aside_if_waiting(claim, clusters, now, is_unusual=is_unusual)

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

    def _set_aside_if_waiting(
        self, claim: Claim, clusters: dict[str, Cluster], now: float, *, is_unusual: bool
    ) -> None:
        """Sets a slow pass aside if it seems to wait for the network.

        For a cluster that is a guess: `Traffic` shows that some request to it waits, and this does
        not check that it is this pass's.
        """
        of_cluster, _, of_subqueue = shares_of(*claim.key[:2])
        if claim.waits_on == OUTSIDE:
            if now - claim.waits_since > _SLOW_AFTER:
                # A service that is always this slow gets no more than the subqueue's limit.
                self._pool.set_aside(claim, keep=() if is_unusual else [of_subqueue])
        elif cluster := clusters.get(claim.waits_on or claim.key.cluster):
            # Only one kind is held back, so free the cluster's share for work on its other kinds.
            if cluster.traffic.waiting_for_a_kind:
                self._pool.set_aside(claim, keep=[of_subqueue])
            # The room is for other clusters: the slow one is not sent ever more requests.
            elif len(clusters) > 1 and cluster.traffic.is_slow(_SLOW_AFTER):
                self._pool.set_aside(claim, keep=[of_cluster, of_subqueue])

    def _is_parked(self, cluster: Cluster, now: float) -> bool:
        """Also starts a probe if the cluster has gone silent."""
        traffic = cluster.traffic
        if cluster not in self._probed_since and traffic.is_silent(_SILENT_AFTER):
            self._probed_since[cluster] = now
            threading.Thread(target=self._probe, args=[cluster], name="probe", daemon=True).start()
        unanswered = now - self._probed_since.get(cluster, math.inf) > _SILENT_AFTER
        return unanswered or traffic.down is not None or traffic.held_until > now

    def _probe(self, cluster: Cluster) -> None:
        """Probes with backoff until the cluster answers or is removed, or the worker stops.

        After a failed probe, `traffic.down` makes all other requests to the cluster fail at once.
        """
        pause = 0.1
        while self._clusters.get(cluster.name) is cluster and not self._stopping.is_set():
            try:
                cluster.probe(_PROBE_TIMEOUT)
            except ClusterUnavailable as outage:
                cluster.traffic.down = outage
                self._recurring_errors.report(cluster, outage, cluster=cluster.name)
                self._stopping.wait(pause := min(_LONGEST_PAUSE, 2 * pause))
                continue
            # This is no outage of the cluster, so unpark it. Passes will report the error.
            except (ApiError, RedisUnavailable):
                pass
            self._recurring_errors.clear(cluster, cluster=cluster.name)
            break
        cluster.traffic.down = None
        del self._probed_since[cluster]
