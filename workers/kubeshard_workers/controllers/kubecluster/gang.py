"""Gang scheduling: the PodGroup that makes a scheduler start a cluster's pods together."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from kubeshard import Fields, Resource, field
from kubeshard_workers.controllers.amounts import Amounts, add_times, plus
from kubeshard_workers.controllers.kubecluster.layout import Group, Layout
from kubeshard_workers.controllers.kubecluster.views import Annotated, SchedulingPolicy


class GroupSpec(Fields, omit_defaults=True):
    min_member: int = 0
    min_resources: dict[str, str | int] | None = None


class PluginsSpec(GroupSpec):
    schedule_timeout_seconds: int | None = None


class PodGroup(Resource, api="scheduling.x-k8s.io/v1alpha1"):
    metadata: Annotated
    spec: PluginsSpec = field(default_factory=PluginsSpec)


class VolcanoSpec(GroupSpec):
    queue: str = ""
    priority_class_name: str = ""


class VolcanoStatus(Fields):
    phase: str = ""


class VolcanoGroup(Resource, api="scheduling.volcano.sh/v1beta1", kind="PodGroup"):
    metadata: Annotated
    spec: VolcanoSpec = field(default_factory=VolcanoSpec)
    status: VolcanoStatus = field(default_factory=VolcanoStatus)


class PriorityClass(Resource, api="scheduling.k8s.io/v1"):
    value: int = 0


class Gang:
    """Gang scheduling with scheduler-plugins' PodGroup, which `podgroup` also serves."""

    resource: type[PodGroup | VolcanoGroup] = PodGroup

    def __init__(self, scheduler: str) -> None:
        self.scheduler = scheduler

    def spec(self, quorum: GroupSpec, policy: SchedulingPolicy, stored: Any) -> GroupSpec:
        return PluginsSpec(
            min_member=quorum.min_member,
            min_resources=quorum.min_resources,
            schedule_timeout_seconds=policy.schedule_timeout_seconds,
        )

    def admits_pods(self, stored: Any) -> bool:
        return True

    def pod_labels(self, layout: Layout) -> dict[str, str]:
        return {"scheduling.x-k8s.io/pod-group": layout.name}

    def pod_annotations(self, layout: Layout, group: Group) -> dict[str, str]:
        return {}


class Volcano(Gang):
    resource = VolcanoGroup

    def spec(self, quorum: GroupSpec, policy: SchedulingPolicy, stored: Any) -> GroupSpec:
        return VolcanoSpec(
            min_member=quorum.min_member,
            min_resources=quorum.min_resources,
            # Volcano fills in a missing queue. Keep its value, or Volcano and this controller would
            # keep undoing each other's writes.
            queue=policy.queue or (stored.spec.queue if stored else ""),
            priority_class_name=policy.priority_class,
        )

    def admits_pods(self, stored: Any) -> bool:
        return stored is not None and stored.status.phase not in ("", "Pending")

    def pod_labels(self, layout: Layout) -> dict[str, str]:
        return {}

    def pod_annotations(self, layout: Layout, group: Group) -> dict[str, str]:
        return {"scheduling.k8s.io/group-name": layout.name, "volcano.sh/task-spec": group.key}


def gang_for(scheduler: str) -> Gang | None:
    if scheduler.lower() == "volcano":
        return Volcano("volcano")
    return Gang(scheduler) if scheduler else None


def quorum(layout: Layout, policy: SchedulingPolicy, priority: Callable[[str], int]) -> GroupSpec:
    """Computes how many pods must start together, and the resources that they need.

    `priority` returns a priority class's value. It is called only if the quorum is smaller than the
    cluster, since only then does it matter which pods are counted.
    """
    members = max(1, layout.replicas if policy.min_available is None else policy.min_available)
    spec = GroupSpec(min_member=members, min_resources=policy.min_resources)
    if spec.min_resources:
        return spec
    groups = list(layout.groups)
    if members < layout.replicas:
        classes = {group.template.spec.priority_class_name for group in groups}
        values = {name: priority(name) if name else 0 for name in classes}
        groups.sort(key=lambda group: -values[group.template.spec.priority_class_name])
    total: Amounts = {}
    for group in groups:
        each: Amounts = {}
        for container in group.template.spec.containers:
            each = plus(each, container.resources.requests or container.resources.limits)
        if count := min(members, group.replicas):
            add_times(total, each, count)
        members -= count
    return replace(spec, min_resources={name: str(total[name]) for name in total} or None)
