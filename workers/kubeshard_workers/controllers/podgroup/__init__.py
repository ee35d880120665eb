"""Reports how far each PodGroup's pods have got. It never creates, deletes or schedules one."""

from pathlib import Path

from kubeshard import Context, Controller, Permit, by_label
from kubeshard_workers.controllers.podgroup.phases import FINAL, has_timed_out, next_status, witness
from kubeshard_workers.controllers.podgroup.views import Pod, PodGroup

podgroups = Controller(
    "podgroup",
    PodGroup,
    watches={Pod: by_label("scheduling.x-k8s.io/pod-group")},
    events="PodGroupController",
    permits=[Permit(Pod, "get")],
    crds=Path(__file__).with_name("crd.yaml"),
)


@podgroups.reconcile
def report_phase(group: PodGroup, ctx: Context) -> None:
    if group.status.phase in FINAL:
        return
    if has_timed_out(group):
        ctx.event(group, "Timeout", "schedule time longer than 48 hours", warning=True)
        return
    members = ctx.related(Pod)
    status = next_status(group, members)
    if status.phase in FINAL:
        # It cannot be taken back, and the cached pods may be those of an earlier namesake.
        cached = witness(status.phase, members).metadata
        live = ctx.fetch(Pod, cached.full_name)
        if live is None or live.metadata.uid != cached.uid:
            return  # the pod watch is behind, and wakes this key when it catches up
    ctx.patch_status(
        group,
        phase=status.phase,
        running=status.running or None,
        succeeded=status.succeeded or None,
        failed=status.failed or None,
        occupied_by=status.occupied_by or None,
    )
