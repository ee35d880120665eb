"""The sums: of the pods that share a controller, and of the tallies that share a top owner."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from kubeshard import Fields
from kubeshard.owners import OwnerKey
from kubeshard_workers.controllers.amounts import Amounts, plus
from kubeshard_workers.controllers.pod_size import total_size
from kubeshard_workers.controllers.workloads.views import Pod

Bucket = Literal["owned", "unowned", "static", "unresolved"]


class Tally(Fields):
    namespace: str
    """The pods', which a cluster-scoped owner does not share."""
    bucket: Bucket
    owner: OwnerKey | None
    errors: tuple[str, ...]
    phases: dict[str, int]
    ready: int
    restarts: int
    requests: dict[str, str]
    limits: dict[str, str]

    @property
    def pods(self) -> int:
        return sum(self.phases.values())


def tally(pods: Sequence[Pod], bucket: Bucket, owner: OwnerKey | None, error: str = "") -> Tally:
    statuses = [pod.status for pod in pods]
    unfinished = [pod.spec for pod in pods if pod.status.phase not in ("Succeeded", "Failed")]
    return Tally(
        namespace=pods[0].metadata.namespace,
        bucket=bucket,
        owner=owner,
        errors=(error,) if error else (),
        phases=dict(Counter(status.phase or "Unknown" for status in statuses)),
        ready=sum(
            each.type == "Ready" and each.status == "True"
            for status in statuses
            for each in status.conditions
        ),
        restarts=sum(
            each.restart_count
            for status in statuses
            for each in (*status.init_container_statuses, *status.container_statuses)
        ),
        requests=_texts(total_size(unfinished, "requests")),
        limits=_texts(total_size(unfinished, "limits")),
    )


def by_workload(tallies: Iterable[Tally]) -> list[Tally]:
    """One for each namespace and top owner, or bucket. A rollout's ReplicaSets meet here."""
    alike: dict[object, list[Tally]] = {}
    for each in tallies:
        owner = each.owner and (each.owner.group, each.owner.kind, each.owner.name)
        alike.setdefault((each.namespace, each.bucket, owner), []).append(each)
    return [group[0] if len(group) == 1 else total(group) for group in alike.values()]


def total(tallies: Sequence[Tally]) -> Tally:
    """The sum, under the first one's name."""
    phases: Counter[str] = Counter()
    requests: Amounts = {}
    limits: Amounts = {}
    for each in tallies:
        phases.update(each.phases)
        requests, limits = plus(requests, each.requests), plus(limits, each.limits)
    return replace(
        tallies[0],
        errors=tuple(sorted({error for each in tallies for error in each.errors})),
        phases=dict(phases),
        ready=sum(each.ready for each in tallies),
        restarts=sum(each.restarts for each in tallies),
        requests=_texts(requests),
        limits=_texts(limits),
    )


def _texts(amounts: Amounts) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items()}
