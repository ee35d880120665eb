"""Reports how far each PodGroup's pods have got. It never creates, deletes or schedules one."""

from pathlib import Path

from kubeshard import Context, Controller, by_label
from kubeshard_workers.controllers.podgroup.phases import FINAL, has_timed_out, next_status
from kubeshard_workers.controllers.podgroup.views import Pod, PodGroup

podgroups = Controller(
    "podgroup",
    PodGroup,
    watches={Pod: by_label("scheduling.x-k8s.io/pod-group")},
    component="PodGroupController",
    crds=Path(__file__).with_name("crd.yaml"),
)


@podgroups.reconcile
def report_phase(group: PodGroup, ctx: Context) -> None:
    if group.status.phase in FINAL:
        return
    if has_timed_out(group):
        ctx.event(group, "Timeout", "schedule time longer than 48 hours", warning=True)
        return
    status = next_status(group, ctx.related(Pod))
    if status.phase in FINAL:
        # It cannot be taken back, and the cached pods may belong to an earlier namesake.
        confirmed = next_status(group, ctx.related(Pod, from_server=True))
        if confirmed.phase != status.phase:
            ctx.again_after(1)
            return
        status = confirmed
    ctx.patch_status(
        group,
        phase=status.phase,
        running=status.running or None,
        succeeded=status.succeeded or None,
        failed=status.failed or None,
        occupied_by=status.occupied_by or None,
    )
