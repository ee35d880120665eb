"""A cluster's status during a pass. Events and metrics report a change only once it is written."""

import math
import time
from datetime import datetime
from typing import Any

from prometheus_client import Counter

from kubeshard import Context
from kubeshard_workers.controllers.kubecluster.conditions import holds, with_condition
from kubeshard_workers.controllers.kubecluster.views import KubeCluster

_ANNOUNCED = ("KubeClusterSuspended", "KubeClusterResumed", "KubeClusterFailed")
_TRANSITIONS = Counter(
    "kubecluster_transitions", "Changes in a KubeCluster's state, by reason.", ["cluster", "reason"]
)


class Status:
    def __init__(self, cluster: KubeCluster, ctx: Context) -> None:
        self._cluster = cluster
        self._ctx = ctx
        self._clock = time.time()
        self._transitions: dict[str, str] = {}
        self.now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._clock))
        stored = cluster.status
        self.conditions = stored.conditions
        self.replicas: dict[str, dict[str, Any]] = stored.replica_statuses
        self.start_time = stored.start_time
        self.completion_time = stored.completion_time
        self.last_reconcile_time = stored.last_reconcile_time

    def holds(self, kind: str) -> bool:
        return holds(self.conditions, kind)

    def set(self, kind: str, state: str, detail: str, *, true: bool = True) -> None:
        reason, message = (
            f"KubeCluster{state}",
            f"KubeCluster {self._cluster.metadata.name} {detail}.",
        )
        changed = with_condition(self.conditions, kind, true, reason, message, self.now)
        if changed is not self.conditions:
            self.conditions, self._transitions[reason] = changed, message

    def seconds_left(self, since: str | None, allowed: int | None) -> float:
        if since is None or allowed is None:
            return math.inf
        return datetime.fromisoformat(since.upper()).timestamp() + allowed - self._clock

    def save(self) -> None:
        written = self._ctx.patch_status(
            self._cluster,
            conditions=self.conditions,
            replica_statuses=self.replicas or None,
            start_time=self.start_time,
            completion_time=self.completion_time,
            last_reconcile_time=self.last_reconcile_time,
        )
        for reason, message in self._transitions.items() if written else ():
            _TRANSITIONS.labels(self._ctx.key.cluster, reason).inc()
            if reason in _ANNOUNCED:
                self._ctx.event(self._cluster, reason, message)
        self._transitions = {}
