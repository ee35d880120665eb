"""What has to exist before a cluster's pods do: its PodGroup, ConfigMap and munge key."""

import secrets
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from kubeshard import Context, Fields, Resource, field
from kubeshard_workers.controllers.kubecluster.gang import Gang, PriorityClass, quorum
from kubeshard_workers.controllers.kubecluster.layout import Layout
from kubeshard_workers.controllers.kubecluster.manifests import cluster_labels, secret_name
from kubeshard_workers.controllers.kubecluster.run_policy import REPLACEMENTS
from kubeshard_workers.controllers.kubecluster.schema import Ports, Schema
from kubeshard_workers.controllers.kubecluster.slurm import random_ports
from kubeshard_workers.controllers.kubecluster.views import (
    ConfigMap,
    KubeCluster,
    Pod,
    Secret,
    Service,
)

_KEY_FILE, _KEY_BYTES = "munge.key", 1024
_NOT_COPIED = (REPLACEMENTS, "kubectl.kubernetes.io/last-applied-configuration")


class _OriginalConfigMap(Resource, api="v1", kind="ConfigMap"):
    """The original operator keeps the munge key here. This is fetched, and never cached."""

    binary_data: dict[str, str] = field(default_factory=dict)


class _ServicePort(Fields):
    name: str = ""
    port: int


class _ServiceSpec(Fields):
    ports: tuple[_ServicePort, ...] = ()


class _ServiceWithPorts(Resource, api="v1", kind="Service"):
    spec: _ServiceSpec


def ensure_pod_group(cluster: KubeCluster, layout: Layout, gang: Gang, ctx: Context) -> bool:
    """Creates or updates the cluster's PodGroup. Returns True if the pods may be created."""

    def priority(name: str) -> int:
        found = ctx.fetch(PriorityClass, name)
        return found.value if found else 0

    policy = cluster.spec.run_policy.scheduling_policy
    stored: Any = ctx.one(gang.resource, layout.name)
    spec = gang.spec(quorum(layout, policy, priority), policy, stored)
    copied = {k: v for k, v in cluster.metadata.annotations.items() if k not in _NOT_COPIED}
    if stored:
        metadata = replace(stored.metadata, annotations=stored.metadata.annotations | copied)
        ctx.patch(stored, metadata=metadata, spec=spec)
    else:
        manifest = _manifest(layout, layout.name, spec=spec)
        manifest["metadata"]["annotations"] = copied
        if not ctx.create(gang.resource, [manifest]):
            return False
    return gang.admits_pods(stored)


def ensure_files(
    cluster: KubeCluster, layout: Layout, schema: Schema, pods: Sequence[Pod], ctx: Context
) -> Ports | None:
    """Creates or updates the ConfigMap, and creates the munge Secret if it is missing.

    Returns the cluster's ports, or None while another object has one of the two names.
    """
    stored = ctx.one(ConfigMap, layout.name)
    settled = schema.ports(
        layout, stored.data if stored else {}, {} if stored else _ports_in_use(ctx)
    )
    ports = settled or random_ports()
    hosts = {pod.metadata.name: pod.spec.node_name for pod in pods}
    files = schema.files(layout, ports, hosts)
    if stored:
        ctx.patch(stored, data=files)
    elif not ctx.create(ConfigMap, [_manifest(layout, layout.name, data=files)]):
        return None
    if not settled:
        chosen = ", ".join(f"{name} {number}" for name, number in ports.items())
        ctx.event(
            cluster, "SlurmPortsNotSet", f"No replica type declares both ports; chose {chosen}"
        )
    if schema.has_munge_key and not ctx.one(Secret, secret_name(layout)):
        original = stored and ctx.fetch(_OriginalConfigMap, stored.metadata.full_name)
        key = original and original.binary_data.get(_KEY_FILE)
        data = {_KEY_FILE: key or b64encode(secrets.token_bytes(_KEY_BYTES)).decode()}
        if not ctx.create(Secret, [_manifest(layout, secret_name(layout), data=data)]):
            return None
    return ports


def _ports_in_use(ctx: Context) -> Ports:
    """Reads the ports from a service, in case a running cluster's ConfigMap was deleted."""
    services = ctx.related(Service)
    live = services and ctx.fetch(_ServiceWithPorts, services[0].metadata.full_name)
    return {port.name: port.port for port in live.spec.ports} if live else {}


def _manifest(layout: Layout, name: str, **content: object) -> dict[str, Any]:
    return {"metadata": {"name": name, "labels": cluster_labels(layout)}, **content}
