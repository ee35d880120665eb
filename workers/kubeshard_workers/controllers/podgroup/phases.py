"""Computes a PodGroup's status from its member pods. No I/O."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from kubeshard_workers.controllers.podgroup.views import GroupStatus, Pod, PodGroup

FINAL = ("Finished", "Failed")


def has_timed_out(group: PodGroup) -> bool:
    """True if a waiting group's scheduling began over 48 hours after its creation.

    Only schedulers up to v0.25 set the start time. The current time plays no part.
    """
    status = group.status
    return (
        status.phase in ("Pending", "Scheduling")
        and status.running == 0
        and status.schedule_start_time is not None
        and status.schedule_start_time - group.metadata.creation_timestamp > timedelta(hours=48)
    )


def next_status(group: PodGroup, members: Sequence[Pod]) -> GroupStatus:
    counts = Counter(pod.status.phase for pod in members)
    running, succeeded, failed = counts["Running"], counts["Succeeded"], counts["Failed"]
    quorum = max(1, group.spec.min_member)
    if len(members) < quorum:
        phase = "Pending"
    elif succeeded >= quorum:
        phase = "Finished"
    elif running + succeeded >= quorum:
        phase = "Running"
    elif failed + running + succeeded >= quorum:
        phase = "Failed"
    else:
        phase = "Scheduling"
    leaves_pending = group.status.phase in ("", "Pending") and phase != "Pending"
    return GroupStatus(
        phase=phase,
        running=running,
        succeeded=succeeded,
        failed=failed,
        occupied_by=(leaves_pending and _owners(members)) or group.status.occupied_by,
    )


def witness(final_phase: str, members: Sequence[Pod]) -> Pod:
    """Returns a member that caused the final phase: a succeeded pod, or a failed one."""
    wanted = "Succeeded" if final_phase == "Finished" else "Failed"
    return next(pod for pod in members if pod.status.phase == wanted)


def _owners(members: Sequence[Pod]) -> str:
    owned = [pod.metadata for pod in members if pod.metadata.owner_references]
    if not owned:
        return ""
    first = min(owned, key=lambda metadata: metadata.name)
    return ",".join(sorted(f"{first.namespace}/{owner.name}" for owner in first.owner_references))
