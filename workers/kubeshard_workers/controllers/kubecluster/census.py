"""The decisions about pods and services: which are missing, surplus, failed or in trouble."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kubeshard_workers.controllers.kubecluster.layout import Group, Layout
from kubeshard_workers.controllers.kubecluster.views import Pod, Service, Terminated

R = TypeVar("R", Pod, Service)

_RESTARTING = ("Always", "OnFailure", "ExitCode")


@dataclass
class Slots(Generic[R]):
    """Pods or services, matched to the slots (a replica type and an index) that the spec has."""

    placed: dict[str, list[R]]
    missing: dict[str, list[int]]
    surplus: list[R] = field(default_factory=list)
    unplaceable: list[R] = field(default_factory=list)
    """Objects with unreadable labels, or that share a slot with another. They are left alone."""


def sort_into_slots(layout: Layout, objects: Sequence[R]) -> Slots[R]:
    slots: Slots[R] = Slots({}, {})
    replicas = {group.type: group.replicas for group in layout.groups}
    by_index: dict[str, dict[int, list[R]]] = {kind: {} for kind in replicas}
    for obj in objects:
        labels = obj.metadata.labels
        try:
            index = int(labels.index)
        except ValueError:
            slots.unplaceable.append(obj)
            continue
        if not labels.type:
            slots.unplaceable.append(obj)
        elif 0 <= index < replicas.get(labels.type, 0):
            by_index[labels.type].setdefault(index, []).append(obj)
        else:
            slots.surplus.append(obj)
    for kind, found in by_index.items():
        slots.missing[kind] = [index for index in range(replicas[kind]) if index not in found]
        slots.placed[kind] = [alike[0] for _, alike in sorted(found.items()) if len(alike) == 1]
        slots.unplaceable += [obj for alike in found.values() if len(alike) > 1 for obj in alike]
    return slots


def is_going(pod: Pod) -> bool:
    return pod.metadata.deletion_timestamp is not None


def has_failed(pod: Pod) -> bool:
    """A kubelet also marks a terminating pod as Failed, which does not count as a failure."""
    return pod.status.phase == "Failed" and not is_going(pod)


def is_active(pod: Pod) -> bool:
    return pod.status.phase == "Running" and not is_going(pod)


def is_live(pod: Pod) -> bool:
    return pod.status.phase not in ("Succeeded", "Failed") and not is_going(pod)


def main_exit(group: Group, pod: Pod) -> Terminated | None:
    for status in pod.status.container_statuses:
        if status.name == group.main.name:
            return status.state.terminated
    return None


def is_replaceable(group: Group, pod: Pod) -> bool:
    if pod.status.phase != "Failed" or group.restart_policy not in _RESTARTING:
        return False
    ended = main_exit(group, pod)
    return group.restart_policy != "ExitCode" or ended is None or ended.exit_code >= 128


def restarts(group: Group, pods: Sequence[Pod]) -> int:
    if group.restart_policy not in _RESTARTING:
        return 0
    return sum(
        status.restart_count
        for pod in pods
        if pod.status.phase == "Running"
        for status in (*pod.status.init_container_statuses, *pod.status.container_statuses)
    )


def counts(pods: Sequence[Pod]) -> dict[str, int]:
    active = sum(map(is_active, pods))
    failed = sum(pod.status.phase in ("Running", "Failed") for pod in pods) - active
    return {name: count for name, count in (("active", active), ("failed", failed)) if count}


def recurring_errors(pod: Pod) -> Iterator[tuple[str, str]]:
    """The reason and message of whatever is abnormal about a live pod."""
    status, name = pod.status, pod.metadata.name
    if containers := status.container_statuses or status.init_container_statuses:
        for container in containers:
            ended, waiting = container.state.terminated, container.state.waiting
            where = f"Container {container.name} of pod {name}"
            if ended and ended.exit_code:
                yield (
                    ended.reason or "Error",
                    f"{where} exited with code {ended.exit_code}: {ended.message}",
                )
            elif waiting and waiting.message:
                yield waiting.reason or "Waiting", f"{where} is waiting: {waiting.message}"
    elif status.conditions:
        last = max(status.conditions, key=lambda each: each.last_transition_time or "")
        if last.status != "True":
            yield last.reason or last.type, f"Pod {name} is not {last.type}: {last.message}"
