"""Builds the manifests of the pods and services of one replica type."""

from collections.abc import Iterable, Iterator
from typing import Any

from kubeshard_workers.controllers.kubecluster import views
from kubeshard_workers.controllers.kubecluster.gang import Gang
from kubeshard_workers.controllers.kubecluster.layout import Group, Layout, Port
from kubeshard_workers.controllers.kubecluster.schema import (
    CONFIG,
    KEY,
    SHARED,
    Mount,
    Ports,
    Schema,
)

CONTROLLER_LABELS = {views.CONTROLLER_LABEL: "kubecluster-controller"}

Manifest = dict[str, Any]

_OWN_FIELDS = (("LOCAL_NAME", "metadata.name"), ("LOCAL_IP", "status.podIP"))


def cluster_labels(layout: Layout) -> dict[str, str]:
    return CONTROLLER_LABELS | {views.NAME_LABEL: layout.name, views.SCHEMA_LABEL: layout.schema}


def secret_name(layout: Layout) -> str:
    return f"{layout.name}-munge"


def pods(
    layout: Layout,
    group: Group,
    indexes: Iterable[int],
    schema: Schema,
    ports: Ports,
    gang: Gang | None,
) -> Iterator[Manifest]:
    given = group.template.metadata
    spec, labels, annotations = (
        _pod_spec(layout, group, schema, ports),
        given.labels,
        given.annotations,
    )
    if group.is_head:
        labels = labels | {views.ROLE_LABEL: "controller"}
    if gang:
        spec["schedulerName"] = group.template.spec.scheduler_name or gang.scheduler
        labels = labels | gang.pod_labels(layout)
        annotations = annotations | gang.pod_annotations(layout, group)
    for index in indexes:
        metadata = {
            "name": group.pod_name(index),
            "labels": labels | _replica_labels(layout, group, index),
            "annotations": annotations,
            "finalizers": given.finalizers,
        }
        yield {"metadata": metadata, "spec": spec}


def services(
    layout: Layout, group: Group, indexes: Iterable[int], ports: Ports
) -> Iterator[Manifest]:
    declared = [*group.main.ports, *_missing_ports(group, ports)]
    taken = {port.name for port in declared}
    # A service may not repeat a number and protocol, though a container may.
    distinct: dict[tuple[int, str], Port] = {}
    for port in declared:
        distinct.setdefault((port.container_port, port.protocol), port)
    listed = [
        {
            "name": port.name or _free(f"{protocol.lower()}-{number}", taken),
            "port": number,
            "protocol": protocol,
        }
        for (number, protocol), port in distinct.items()
    ]
    for index in indexes:
        labels = _replica_labels(layout, group, index)
        yield {
            "metadata": {"name": group.pod_name(index), "labels": labels},
            "spec": {"clusterIP": "None", "selector": labels, "ports": listed},
        }


def _replica_labels(layout: Layout, group: Group, index: int) -> dict[str, str]:
    return cluster_labels(layout) | {views.TYPE_LABEL: group.type, views.INDEX_LABEL: str(index)}


def _missing_ports(group: Group, ports: Ports) -> list[Port]:
    named = {port.name for port in group.main.ports}
    return [Port(name=name, container_port=ports[name]) for name in ports if name not in named]


def _free(name: str, taken: set[str]) -> str:
    candidate, number = name, 0
    while candidate in taken:
        number += 1
        candidate = f"{name[:55].rstrip('-')}-{number}"
    taken.add(candidate)
    return candidate


def _pod_spec(layout: Layout, group: Group, schema: Schema, ports: Ports) -> Manifest:
    given, parts = group.pod_spec, schema.parts(layout, group, ports)
    taken = {volume.name for volume in group.template.spec.volumes}
    volumes: dict[str, Manifest] = {
        CONFIG: {
            "name": _free(layout.name, taken),
            "configMap": {"name": layout.name, "defaultMode": 0o777},
        },
        SHARED: {"name": _free(schema.shared_volume, taken), "emptyDir": {}},
    }
    if schema.has_munge_key:
        secret = {"secretName": secret_name(layout), "defaultMode": 0o400}
        volumes[KEY] = {"name": _free("munge-key", taken), "secret": secret}
    env: list[Manifest] = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in _OWN_FIELDS
    ]
    env += [{"name": name, "value": value} for name, value in parts.env.items()]

    def mounted(mounts: Iterable[Mount]) -> list[Manifest]:
        return [
            {"name": volumes[mount.volume]["name"], "mountPath": mount.path}
            | ({"subPath": mount.file} if mount.file else {})
            | ({"readOnly": True} if mount.read_only else {})
            for mount in mounts
        ]

    def as_main(container: Manifest) -> Manifest:
        return _extended(
            container,
            env=[*env, *({"name": name, "value": value} for name, value in parts.main_env.items())],
            volumeMounts=mounted(parts.main_mounts),
            ports=_missing_ports(group, ports),
        ) | {
            "command": ["/bin/bash", "-c", parts.command],
            "securityContext": group.main.security_context | {"runAsUser": 0},
        }

    init_mounts = mounted(parts.init_mounts)
    inits = [
        _extended(each, env=env, volumeMounts=init_mounts)
        for each in given.get("initContainers", ())
    ]
    if schema.init:
        own_init = schema.init.container(layout.head.pod_name(0), on_head=group.is_head)
        names = {each["name"] for each in (*given["containers"], *inits)}
        own_init["name"] = _free(own_init["name"], names)
        inits.append(_extended(own_init, volumeMounts=init_mounts))
    spec = _extended(given, volumes=volumes.values()) | {
        "dnsPolicy": "ClusterFirstWithHostNet",
        "containers": [
            as_main(each) if each["name"] == group.main.name else each
            for each in given["containers"]
        ],
        "initContainers": inits,
        "restartPolicy": "Never" if group.restart_policy == "ExitCode" else group.restart_policy,
    }
    if not group.restart_policy:
        del spec["restartPolicy"]
    return spec


def _extended(manifest: Manifest, **lists: Iterable[object]) -> Manifest:
    return manifest | {name: [*manifest.get(name, ()), *more] for name, more in lists.items()}
