"""One pass over a valid KubeCluster."""

import math
from itertools import islice

from msgspec.structs import replace

from kubeshard import ApiError, Context, Incomplete
from kubeshard_workers.controllers.kubecluster import census, manifests, run_policy
from kubeshard_workers.controllers.kubecluster.gang import Gang
from kubeshard_workers.controllers.kubecluster.layout import Group, Layout
from kubeshard_workers.controllers.kubecluster.run_policy import REPLACEMENTS, Replacements
from kubeshard_workers.controllers.kubecluster.schema import Schema
from kubeshard_workers.controllers.kubecluster.status import Status
from kubeshard_workers.controllers.kubecluster.supporting import ensure_files, ensure_pod_group
from kubeshard_workers.controllers.kubecluster.views import (
    ConfigMap,
    KubeCluster,
    Pod,
    Secret,
    Service,
)

# Reports of each sort in one pass. The pods of a large cluster tend to have the same problem, so
# more would only repeat it.
_MOST_REPORTS = 10
_MOST_REPLACED = 500  # pods in one pass, since their UIDs must fit in an annotation


class Pass:
    def __init__(
        self, cluster: KubeCluster, layout: Layout, schema: Schema, gang: Gang | None, ctx: Context
    ) -> None:
        self._cluster = cluster
        self._layout = layout
        self._schema = schema
        self._gang = gang
        self._ctx = ctx
        self._policy = cluster.spec.run_policy
        self._status = Status(cluster, ctx)
        self._all_pods = ctx.related(Pod)
        self._pods = census.sort_into_slots(layout, self._all_pods)

    def run(self) -> None:
        status = self._status
        status.set("Created", "Created", "is created")
        if self._policy.suspend and not status.holds("Failed"):
            self._suspend()
            return
        placed = self._pods.placed
        status.replicas = {
            group.key: census.counts(placed[group.type]) for group in self._layout.groups
        }
        if not status.holds("Failed"):
            if status.holds("Suspended"):
                status.set("Suspended", "Resumed", "is resumed", true=False)
                status.start_time = status.now
            self._report_pods()
            if cause := run_policy.failure(self._cluster, self._layout, placed, self._time_left()):
                status.set("Failed", "Failed", f"has failed because {cause}")
        if status.holds("Failed"):
            self._wind_up()
            return
        try:
            self._build()
        except (ApiError, Incomplete) as error:
            # Even if the API server refuses a pod, the status must be written and the deadline's
            # timer must be set.
            if not (isinstance(error, ApiError) and error.reason == "Conflict"):
                self._save_and_await_deadline()
            raise
        self._save_and_await_deadline()

    def _time_left(self) -> float:
        return self._status.seconds_left(
            self._status.start_time, self._policy.active_deadline_seconds
        )

    def _save_and_await_deadline(self) -> None:
        self._status.save()
        if (time_left := self._time_left()) < math.inf:
            self._ctx.again_after(time_left)

    def _build(self) -> None:
        cluster, layout, ctx, status = self._cluster, self._layout, self._ctx, self._status
        if self._gang and not ensure_pod_group(cluster, layout, self._gang, ctx):
            # Update the time only if it is unset or a condition has changed. If every pass updated
            # it, each status write would trigger another pass.
            if status.last_reconcile_time is None or status.conditions != cluster.status.conditions:
                status.last_reconcile_time = status.now
            return
        if (ports := ensure_files(cluster, layout, self._schema, self._all_pods, ctx)) is None:
            return
        status.start_time = status.start_time or status.now
        services = census.sort_into_slots(layout, ctx.related(Service))
        for stray in (*self._pods.unplaceable, *services.unplaceable)[:_MOST_REPORTS]:
            ctx.log_about(stray).warning("left alone: its index label is unreadable or not unique")
        # Deletes come first, as they may free the quota that the creates need.
        ctx.delete([*self._pods.surplus, *services.surplus])
        self._replace_failed_pods()
        for group in layout.groups:
            if missing := self._pods.missing[group.type]:
                self._warn_about_template(group)
                ctx.create(
                    Pod, manifests.pods(layout, group, missing, self._schema, ports, self._gang)
                )
            if missing := services.missing[group.type]:
                ctx.create(Service, manifests.services(layout, group, missing, ports))

    def _replace_failed_pods(self) -> None:
        cluster, layout, placed = self._cluster, self._layout, self._pods.placed
        before = Replacements.of(cluster)
        failed = run_policy.to_replace(layout, placed)
        failed.sort(key=lambda pod: pod.metadata.uid not in before.counted)
        if failed := failed[:_MOST_REPLACED]:
            # Count the pods before deleting them, so that no replacement goes uncounted if the
            # worker dies between the two writes.
            annotations = cluster.metadata.annotations | {REPLACEMENTS: str(before.after(failed))}
            self._ctx.patch(cluster, metadata=replace(cluster.metadata, annotations=annotations))
            self._ctx.delete(failed)
            self._status.set("Restarting", "Restarting", "is replacing failed pods")
            for pod in failed[:_MOST_REPORTS]:
                message = f"Replacing the failed pod {pod.metadata.name}"
                self._ctx.event(cluster, "KubeClusterRestarting", message, warning=True)
        elif any(map(census.is_active, placed[layout.head.type])) and not any(
            census.is_replaceable(group, pod)
            for group in layout.groups
            for pod in placed[group.type]
        ):
            self._status.set("Running", "Running", "is running")

    def _report_pods(self) -> None:
        live = filter(census.is_live, (pod for pods in self._pods.placed.values() for pod in pods))
        for reason, message in islice(
            (each for pod in live for each in census.recurring_errors(pod)), _MOST_REPORTS
        ):
            self._ctx.event(self._cluster, reason, message, warning=True, once=True)
        exits = (
            f"Pod {pod.metadata.name} exited with code {ended.exit_code}"
            for group in self._layout.groups
            for pod in self._pods.placed[group.type]
            if (ended := census.main_exit(group, pod))
        )
        for message in islice(exits, _MOST_REPORTS):
            self._ctx.event(self._cluster, "ExitedWithCode", message, once=True)

    def _warn_about_template(self, group: Group) -> None:
        spec, about = group.template.spec, f"The template of {group.key}"
        if spec.restart_policy:
            message = f"{about} sets restartPolicy, which the replica type's own replaces"
            self._ctx.event(
                self._cluster, "SettedPodTemplateRestartPolicy", message, warning=True, once=True
            )
        if self._gang and spec.scheduler_name not in ("", self._gang.scheduler):
            message = (
                f"{about} names the scheduler {spec.scheduler_name}, not {self._gang.scheduler}"
            )
            self._ctx.event(
                self._cluster, "SettedPodTemplateSchedulerName", message, warning=True, once=True
            )

    def _suspend(self) -> None:
        status = self._status
        self._clean_up("All")
        status.replicas = {
            key: {
                name: value
                for name, value in counts.items()
                if name not in ("active", "activating")
            }
            for key, counts in status.replicas.items()
        }
        if status.holds("Running"):
            status.set("Running", "Suspended", "is suspended", true=False)
        status.set("Suspended", "Suspended", "is suspended")
        status.save()

    def _wind_up(self) -> None:
        status = self._status
        status.completion_time = status.completion_time or status.now
        status.save()  # first, because the clean-up deletes the pods that show the failure
        self._clean_up(self._policy.clean_policy)
        time_left = status.seconds_left(
            status.completion_time, self._policy.ttl_seconds_after_finished
        )
        if time_left < 0:
            self._ctx.delete([self._cluster])
        elif time_left < math.inf:
            self._ctx.again_after(time_left)

    def _clean_up(self, policy: str) -> None:
        ctx = self._ctx
        ctx.delete(run_policy.to_clean(policy, self._all_pods, ctx.related(Service)))
        ctx.delete([*ctx.related(ConfigMap), *ctx.related(Secret)])
        try:
            groups = ctx.related(self._gang.resource) if self._gang else []
        except Incomplete:  # the PodGroup CRD may be missing; the key runs again once it appears
            groups = []
        if groups:
            ctx.event(
                self._cluster, "ClusterTerminated", "The cluster has stopped; deleting its PodGroup"
            )
            ctx.delete(groups)
