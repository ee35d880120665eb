"""Slurm: a controller pod that runs no jobs, and worker pods. All share a munge key."""

import random
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from kubeshard import Quantity
from kubeshard_workers.controllers.amounts import ZERO, Amounts, larger, plus
from kubeshard_workers.controllers.kubecluster.init_container import InitContainer
from kubeshard_workers.controllers.kubecluster.layout import Group, Layout
from kubeshard_workers.controllers.kubecluster.rendering import LISTED_ONE_BY_ONE, render
from kubeshard_workers.controllers.kubecluster.schema import (
    CONFIG,
    KEY,
    SHARED,
    Mount,
    Parts,
    Ports,
)

_PORTS = {"slurmctl-port": "SlurmctldPort", "slurmd-port": "SlurmdPort"}
_NANO = 10**9


class _Nodes(NamedTuple):
    """The facts about a replica type that its lines in slurm.conf depend on."""

    prefix: str
    replicas: int
    size: str
    hosts: tuple[str, ...] | None
    """On the host network: each pod's node, or "" until it is bound."""


class Slurm:
    head_type = "Controller"
    shared_volume = "slurm-config-dir"
    has_munge_key = True

    def __init__(self, init: InitContainer | None) -> None:
        self.init = init

    def check(self, layout: Layout) -> None:
        pass

    def ports(self, layout: Layout, files: Mapping[str, str], in_use: Ports) -> Ports | None:
        stored = {
            name: int(found[1])
            for name, setting in _PORTS.items()
            if (
                found := re.search(
                    rf"^{setting}=(\d{{1,5}})\s*$", files.get("slurm.conf", ""), re.M
                )
            )
        }
        declared = [
            {port.name: port.container_port for port in g.main.ports} for g in layout.groups
        ]
        for candidate in (stored, in_use, *declared):
            if candidate.keys() >= _PORTS.keys():
                return {name: candidate[name] for name in _PORTS}
        return None

    def files(self, layout: Layout, ports: Ports, hosts: Mapping[str, str]) -> dict[str, str]:
        groups = tuple(
            _Nodes(
                group.prefix,
                group.replicas,
                _size(_request(group)),
                tuple(hosts.get(group.pod_name(index), "") for index in range(group.replicas))
                if group.template.spec.host_network
                else None,
            )
            for group in layout.groups
        )
        return _files(layout.name, ports["slurmctl-port"], ports["slurmd-port"], groups)

    def parts(self, layout: Layout, group: Group, ports: Ports) -> Parts:
        request = _request(group)
        conf = Mount(CONFIG, "/etc/slurm/slurm.conf", "slurm.conf", read_only=True)
        script = "controller-entrypoint" if group.is_head else "worker-entrypoint"
        return Parts(
            command="exec /tmp/entrypoint.sh <<< /etc/slurm",
            env={
                "SLURMD_PORT": str(ports["slurmd-port"]),
                "SLURMCTL_PORT": str(ports["slurmctl-port"]),
                "SLURM_CONTROLLER_ADDRESS": layout.head.pod_name(0),
                "SLURM_CONF": conf.path,
                "SLURM_ROLE": group.key,
                "SLURM_WORKER_REPLICAS": str(layout.replicas - layout.head.replicas),
            },
            main_env={
                "LOCAL_CPU": str(request.get("cpu", ZERO)),
                "LOCAL_GPU": str(_gpus(request)),
                "LOCAL_MEM": str(request.get("memory", ZERO)),
            },
            # Files that change are mounted as part of a directory, because the kubelet never
            # updates a file that is mounted by itself with subPath.
            init_mounts=(
                Mount(SHARED, "/mnt/share"),
                conf,
                Mount(CONFIG, "/tmp/configmap-ready", read_only=True),
            ),
            main_mounts=(
                # Without an init container it would be empty, and hide the image's own files.
                *([Mount(SHARED, "/etc/slurm")] if self.init else []),
                Mount(CONFIG, "/etc/kubecluster", read_only=True),
                Mount(KEY, "/etc/slurm/munge/munge/munge.key", "munge.key", read_only=True),
                Mount(CONFIG, "/tmp/entrypoint.sh", script),
            ),
        )


def random_ports() -> Ports:
    return dict(zip(_PORTS, random.sample(range(10_000, 20_001), 2), strict=True))


def _request(group: Group) -> Amounts:
    spec = group.template.spec
    total: Amounts = {}
    for container in spec.containers:
        total = plus(total, container.resources.limits | container.resources.requests)
    for container in spec.init_containers:
        total = larger(total, plus({}, container.resources.limits | container.resources.requests))
    return plus(total, spec.overhead)


def _gpus(request: Amounts) -> Quantity:
    return next((request[name] for name in sorted(request) if "gpu" in name.lower()), ZERO)


def _size(request: Amounts) -> str:
    cpus = max(1, request["cpu"].nanos // _NANO) if "cpu" in request else 8
    megabytes = 32_000
    if "memory" in request:
        megabytes = max(1, request["memory"].nanos * 1000 // (_NANO << 30))
    return f"CPUs={cpus} RealMemory={megabytes} Gres=gpu:{_gpus(request).nanos // _NANO}"


@lru_cache(maxsize=128)  # most passes are for a pod event, which seldom changes the arguments
def _files(name: str, head_port: int, node_port: int, groups: tuple[_Nodes, ...]) -> dict[str, str]:
    head, *workers = groups
    as_ranges = sum(group.replicas for group in workers) > LISTED_ONE_BY_ONE
    lines = []
    for group in workers:
        pods = [f"{group.prefix}{index}" for index in range(group.replicas)]
        if as_ranges and pods and not group.hosts:
            pods = [f"{group.prefix}[0-{group.replicas - 1}]"]
        for pod, host in zip(pods, group.hosts or pods, strict=True):
            lines.append(f"NodeName={host or pod} NodeAddr={pod} {group.size} State=UNKNOWN\n")
    unbound = [
        f"{group.prefix}{index}"
        for group in groups
        for index, host in enumerate(group.hosts or ())
        if not host
    ]
    address = f"{head.prefix}0"
    files = {
        "slurm.conf": render(
            "slurm.conf",
            Name=name,
            HeadHost=(head.hosts and head.hosts[0]) or address,
            HeadAddress=address,
            HeadPort=head_port,
            NodePort=node_port,
            Nodes="".join(lines),
        ),
        "controller-entrypoint": render("slurm-entrypoint.sh", Delay=5, Daemon="slurmctld"),
        "worker-entrypoint": render("slurm-entrypoint.sh", Delay=30, Daemon="slurmd"),
        "ready": "false" if unbound else "true",
    }
    if any(group.hosts for group in groups):
        files["hostNetWorkNodesList"] = ",".join(unbound)
    return files
