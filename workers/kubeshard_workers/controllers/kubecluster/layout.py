"""Validates a KubeCluster's spec and fills in its defaults. The result is a `Layout`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from kubeshard import Fields, field
from kubeshard_workers.controllers.amounts import plus
from kubeshard_workers.controllers.kubecluster.views import KubeCluster, ReplicaSpec

MOST_REPLICAS = 10_000
MOST_TYPES = 100
# Pods on the host network take their nodes' names, which cannot be written as ranges. The ConfigMap
# has to list each one, and holds at most 1 MiB.
MOST_ON_HOST_NETWORK = 2_000

_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_LABEL_RULE = "1 to 63 letters, digits or dashes, starting with a letter and not ending with a dash"
_POLICIES = ("", "Always", "OnFailure", "Never", "ExitCode")
_Text = Annotated[str, msgspec.Meta(min_length=1)]


class Invalid(Exception):
    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path}: {problem}")


class Port(Fields):
    container_port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    name: str = ""
    protocol: str = "TCP"


class Resources(Fields):
    requests: dict[str, str | int | float] = field(default_factory=dict)
    limits: dict[str, str | int | float] = field(default_factory=dict)


class Container(Fields):
    name: _Text
    image: _Text
    ports: tuple[Port, ...] = ()
    resources: Resources = field(default_factory=Resources)
    env: tuple[dict[str, Any], ...] = ()
    volume_mounts: tuple[dict[str, Any], ...] = ()
    security_context: dict[str, Any] = field(default_factory=dict)


class Volume(Fields):
    name: str


class TemplateSpec(Fields):
    containers: Annotated[tuple[Container, ...], msgspec.Meta(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    overhead: dict[str, str | int | float] = field(default_factory=dict)
    host_network: bool = False
    restart_policy: str = ""
    scheduler_name: str = ""
    priority_class_name: str = ""


class TemplateMetadata(Fields):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()


class Template(Fields):
    """The parts of a pod template that are read or added to. The rest is passed on as it is."""

    spec: TemplateSpec
    metadata: TemplateMetadata = field(default_factory=TemplateMetadata)


@dataclass(frozen=True)
class Group:
    """The pods of one replica type."""

    key: str
    """The replica type as the spec spells it. For the head, it is the schema's spelling."""
    type: str
    prefix: str
    is_head: bool
    replicas: int
    restart_policy: str
    template: Template
    main: Container
    pod_spec: dict[str, Any]

    def pod_name(self, index: int) -> str:
        return f"{self.prefix}{index}"


@dataclass(frozen=True)
class Layout:
    name: str
    schema: str
    groups: tuple[Group, ...]
    """The head first, then the workers by type."""

    @property
    def head(self) -> Group:
        return self.groups[0]

    @property
    def workers(self) -> tuple[Group, ...]:
        return self.groups[1:]

    @property
    def replicas(self) -> int:
        return sum(group.replicas for group in self.groups)


def lay_out(cluster: KubeCluster, heads: Mapping[str, str]) -> Layout:
    """`heads` gives each enabled schema's head type. Raises `Invalid`."""
    name, spec, path = cluster.metadata.name, cluster.spec, "spec.clusterReplicaSpec"
    if not _LABEL.fullmatch(name):
        raise Invalid("metadata.name", f"must be {_LABEL_RULE}")
    if (head := heads.get(spec.cluster_type)) is None:
        enabled = f"{', '.join(heads)}, which kubeshard's settings enable"
        raise Invalid("spec.clusterType", f"must be one of {enabled}")
    given = spec.cluster_replica_spec
    if len(given) > MOST_TYPES:
        raise Invalid(path, f"has {len(given)} replica types, and at most {MOST_TYPES} are allowed")
    groups: dict[str, Group] = {}
    for key, replica_spec in given.items():
        if key.lower() in groups:
            raise Invalid(f"{path}.{key}", "differs from another replica type only in case")
        groups[key.lower()] = _group(cluster, key, replica_spec, head)
    if head.lower() not in groups:
        raise Invalid(path, f"needs the replica type {head}")
    ordered = sorted(groups.values(), key=lambda group: (not group.is_head, group.type))
    layout = Layout(name, spec.cluster_type, tuple(ordered))
    on_hosts = sum(group.replicas for group in ordered if group.template.spec.host_network)
    for count, most, what in (
        (layout.replicas, MOST_REPLICAS, "replicas in all"),
        (on_hosts, MOST_ON_HOST_NETWORK, "replicas on the host network"),
    ):
        if count > most:
            raise Invalid(path, f"has {count} {what}, and at most {most} are allowed")
    policy = spec.run_policy
    for setting, value in (
        ("backoffLimit", policy.backoff_limit),
        ("activeDeadlineSeconds", policy.active_deadline_seconds),
        ("ttlSecondsAfterFinished", policy.ttl_seconds_after_finished),
        ("schedulingPolicy.minAvailable", policy.scheduling_policy.min_available),
    ):
        if (value or 0) < 0:
            raise Invalid(f"spec.runPolicy.{setting}", "must not be negative")
    return layout


def _group(cluster: KubeCluster, key: str, given: ReplicaSpec, head: str) -> Group:
    path, kind = f"spec.clusterReplicaSpec.{key[:80]}", key.lower()
    if not (key.isascii() and _LABEL.fullmatch(kind)):
        raise Invalid(path, f"a replica type must be {_LABEL_RULE}")
    if given.replicas < 0:
        raise Invalid(f"{path}.replicas", "must not be negative")
    if given.restart_policy not in _POLICIES:
        raise Invalid(f"{path}.restartPolicy", f"must be one of {', '.join(_POLICIES[1:])}")
    prefix = f"{cluster.metadata.name}-{kind}-"
    if len(longest := f"{prefix}{max(0, given.replicas - 1)}") > 63:
        raise Invalid(path, f"makes the service name {longest}, which is over 63 characters")
    manifest = _without_nulls(given.template)
    template = _template(manifest, f"{path}.template")
    main_name = cluster.spec.main_container or "kubenode"
    main = next((each for each in template.spec.containers if each.name == main_name), None)
    if main is None:
        raise Invalid(f"{path}.template.spec.containers", f"needs a container named {main_name}")
    is_head = kind == head.lower()
    return Group(
        key=head if is_head else key,
        type=kind,
        prefix=prefix,
        is_head=is_head,
        replicas=given.replicas,
        restart_policy=given.restart_policy,
        template=template,
        main=main,
        pod_spec=manifest["spec"],
    )


def _without_nulls(value: Any) -> Any:
    """A YAML key with nothing after it is null, and means the same as no key."""
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _template(given: dict[str, Any], path: str) -> Template:
    try:
        template = msgspec.convert(given, Template)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        raise Invalid(path + inner.removesuffix("`"), problem) from None
    spec = template.spec
    amounts = {"overhead": spec.overhead}
    for name, containers in (
        ("containers", spec.containers),
        ("initContainers", spec.init_containers),
    ):
        for index, container in enumerate(containers):
            amounts[f"{name}[{index}].resources.requests"] = container.resources.requests
            amounts[f"{name}[{index}].resources.limits"] = container.resources.limits
    for inner, texts in amounts.items():
        try:
            plus({}, texts)
        except ValueError as error:
            raise Invalid(f"{path}.spec.{inner}", str(error)) from None
    return template
