"""Adds up the pods of one controller into a tally, and the tallies of one top owner into a row."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from kubeshard import Fields, Quantity
from kubeshard.owners import OwnerKey
from kubeshard_workers.controllers.amounts import Amounts, plus
from kubeshard_workers.controllers.pod_size import Measure, total_size
from kubeshard_workers.controllers.workloads.views import Pod

Bucket = Literal["owned", "unowned", "static", "unresolved"]

BAD_AMOUNT = "BadAmount"
"""The prefix of the error for an unusable amount, which is left out of its row and of all sums."""

# Far above any real amount, and low enough that any sum of such amounts can be parsed again.
_LARGEST = Quantity.parse("1e30")


class Tally(Fields):
    namespace: str
    """The pods' namespace. A cluster-scoped owner has none of its own."""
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
    errors = [error] if error else []

    def size(measure: Measure) -> dict[str, str]:
        try:
            return _texts(total_size(unfinished, measure))
        except ValueError as cause:
            errors.append(f"{BAD_AMOUNT}: {measure}: {cause}")
            return {}

    requests, limits = size("requests"), size("limits")
    return Tally(
        namespace=pods[0].metadata.namespace,
        bucket=bucket,
        owner=owner,
        errors=tuple(errors),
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
        requests=requests,
        limits=limits,
    )


def by_workload(tallies: Iterable[Tally]) -> list[Tally]:
    """Merges the tallies into one for each namespace and top owner.

    For example, the old and new ReplicaSets of a rollout become one row for their Deployment. Pods
    with no top owner are merged by bucket.
    """
    alike: dict[object, list[Tally]] = {}
    for each in map(_without_huge_amounts, tallies):
        owner = each.owner and (each.owner.group, each.owner.kind, each.owner.name)
        alike.setdefault((each.namespace, each.bucket, owner), []).append(each)
    return [group[0] if len(group) == 1 else total(group) for group in alike.values()]


def total(tallies: Sequence[Tally]) -> Tally:
    """The sum of the tallies, with the namespace, bucket and owner of the first."""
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


def _without_huge_amounts(row: Tally) -> Tally:
    for measure in ("requests", "limits"):
        amounts: dict[str, str] = getattr(row, measure)
        if huge := [name for name, text in amounts.items() if _is_huge(text)]:
            kept = {name: amounts[name] for name in sorted(amounts.keys() - huge)}
            error = f"{BAD_AMOUNT}: {measure}: {min(huge)} is above {_LARGEST}"
            row = replace(row, errors=(*row.errors, error), **{measure: kept})
    return row


def _is_huge(text: str) -> bool:
    try:
        return Quantity.parse(text) > _LARGEST
    except ValueError:  # a sum such as 1e200 + 1 has more digits than a quantity may have
        return True


def _texts(amounts: Amounts) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items()}
