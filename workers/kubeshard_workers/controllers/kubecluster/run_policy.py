"""The decisions of `runPolicy`: when a cluster has failed, and what is then removed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from kubeshard_workers.controllers.kubecluster.census import (
    has_failed,
    is_active,
    is_going,
    is_live,
    is_replaceable,
    restarts,
)
from kubeshard_workers.controllers.kubecluster.layout import Layout
from kubeshard_workers.controllers.kubecluster.views import KubeCluster, Pod, Service

REPLACEMENTS = "kubecluster.org/pod-replacements"
"""The annotation that counts replaced pods. The original's CRD would prune a new status field."""


class Replacements(NamedTuple):
    """How many pods have been replaced. The latest batch's UIDs keep any from counting twice."""

    total: int
    counted: frozenset[str]

    @classmethod
    def of(cls, cluster: KubeCluster) -> Self:
        total, *counted = cluster.metadata.annotations.get(REPLACEMENTS, "0").split(",")
        return cls(int(total) if total.isdecimal() and len(total) < 19 else 0, frozenset(counted))

    def after(self, pods: Sequence[Pod]) -> "Replacements":
        uids = frozenset(pod.metadata.uid for pod in pods)
        return Replacements(self.total + len(uids - self.counted), uids)

    def __str__(self) -> str:
        return ",".join([str(self.total), *sorted(self.counted)])


def to_replace(layout: Layout, pods: Mapping[str, Sequence[Pod]]) -> list[Pod]:
    return [
        pod
        for group in layout.groups
        for pod in pods[group.type]
        if is_replaceable(group, pod) and not is_going(pod)
    ]


def failure(
    cluster: KubeCluster, layout: Layout, pods: Mapping[str, Sequence[Pod]], time_left: float
) -> str | None:
    """Why the cluster has failed, if it has."""
    if (limit := cluster.spec.run_policy.backoff_limit) is not None:
        restarted = sum(restarts(group, pods[group.type]) for group in layout.groups)
        replaced = Replacements.of(cluster).after(to_replace(layout, pods)).total
        if (
            restarted >= max(1, limit)
            or replaced > limit
            or (limit == 0 and _has_new_failure(cluster, layout, pods))
        ):
            return f"it has reached its backoff limit of {limit}"
    if time_left <= 0:
        return "it was active for longer than its deadline"
    heads = pods[layout.head.type]
    if not any(map(is_active, heads)):
        for pod in heads:
            if has_failed(pod) and not is_replaceable(layout.head, pod):
                return f"its head pod {pod.metadata.name} has failed"
    return None


def _has_new_failure(
    cluster: KubeCluster, layout: Layout, pods: Mapping[str, Sequence[Pod]]
) -> bool:
    everyone = [pod for group in pods.values() for pod in group]
    known = sum(each.get("failed", 0) for each in cluster.status.replica_statuses.values())
    return sum(map(has_failed, everyone)) > known and sum(map(is_live, everyone)) != layout.replicas


def to_clean(policy: str, pods: Sequence[Pod], services: Sequence[Service]) -> list[Pod | Service]:
    if policy == "None":
        return []
    kept = {
        pod.metadata.name
        for pod in pods
        if policy == "Running" and pod.status.phase not in ("Running", "Pending")
    }
    everything: list[Pod | Service] = [*pods, *services]
    return [obj for obj in everything if obj.metadata.name not in kept]
