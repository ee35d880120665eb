"""Reports each PodGroup's phase and pod counts. It never creates, deletes or schedules a pod."""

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
        # A final phase is never changed again, and the cache may still hold the pods of an earlier
        # group with this name. So check with the API server that one of the pods that decide the
        # phase still exists.
        cached = witness(status.phase, members).metadata
        live = ctx.fetch(Pod, cached.full_name)
        if live is None or live.metadata.uid != cached.uid:
            return  # the pod watch lags, and will enqueue this key when it catches up
    ctx.patch_status(
        group,
        phase=status.phase,
        running=status.running or None,
        succeeded=status.succeeded or None,
        failed=status.failed or None,
        occupied_by=status.occupied_by or None,
    )
