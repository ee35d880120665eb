"""A cluster's conditions. The newest is kept last, since kubectl's State column shows the last."""

from msgspec.structs import replace

from kubeshard_workers.controllers.kubecluster.views import Condition

Conditions = tuple[Condition, ...]

_EXCLUDES = {"Running": "Restarting", "Restarting": "Running"}


def holds(conditions: Conditions, kind: str) -> bool:
    return any(each.type == kind and each.status == "True" for each in conditions)


def with_condition(
    conditions: Conditions, kind: str, true: bool, reason: str, message: str, now: str
) -> Conditions:
    status = str(true)
    old = next((each for each in conditions if each.type == kind), None)
    if holds(conditions, "Failed") or (old and (old.status, old.reason) == (status, reason)):
        return conditions
    since = old.last_transition_time if old and old.status == status else now
    rest = [each for each in conditions if each.type not in (kind, _EXCLUDES.get(kind))]
    if kind == "Failed":
        stopped = {"status": "False", "last_update_time": now, "last_transition_time": now}
        rest = [
            replace(each, **stopped) if (each.type, each.status) == ("Running", "True") else each
            for each in rest
        ]
    new = Condition(
        type=kind,
        status=status,
        reason=reason,
        message=message,
        last_update_time=now,
        last_transition_time=since,
    )
    return (*rest, new)
