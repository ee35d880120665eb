"""Starts everything in a sandbox, plays the story, and shows the statuses as they change."""

import shlex
import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import click
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kubeshard.errors import KubeshardError
from kubeshard.loading import crds_of
from kubeshard_cli.children import Child, interrupt_on_termination
from kubeshard_cli.demo.story import EXAMPLES, NAMESPACE, STORY, Step
from kubeshard_cli.sandbox.api_server import ApiServer
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import free_port, wait_for, wait_until_listening

_CONTROLLERS = ("podgroup", "elasticquota", "kubecluster")
_COLOURS = {"Running": "green", "Finished": "blue", "Failed": "red", "Scheduling": "yellow"}
_READING_TIME = 2.5


def run_demo(*, check: bool) -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    interrupt_on_termination()
    try:
        with Sandbox() as sandbox:
            console.print("Starting etcd, kube-apiserver, Redis, a producer and two workers ...")
            server, dashboard, children = _start(sandbox)
            if check:
                _play(server, children, lambda step: console.print(f"ok  {step.caption}"))
                console.print(_tables(server))
                console.print("Every status is as expected.")
            else:
                _show_live(console, server, dashboard, children)
    except KeyboardInterrupt:
        if check:
            raise click.Abort from None
        console.print("Stopped. Nothing is left running.")


def _start(sandbox: Sandbox) -> tuple[ApiServer, str, list[Child]]:
    server, redis, port = sandbox.api_server(), sandbox.redis(), free_port()
    server.install_crds(crds_of(_CONTROLLERS))
    children = [
        sandbox.kubeshard(
            role,
            controllers=_CONTROLLERS,
            kubeconfig=server.kubeconfig,
            redis_url=redis.url,
            dashboard_port=port,
        )
        for role in ("producer", "worker", "worker", "dashboard")
    ]
    manifests = [(files(__package__) / name).read_text() for name in EXAMPLES]
    server.kubectl("apply", "--filename=-", stdin="---\n".join(manifests))
    wait_until_listening(children[-1], "the dashboard", port)
    return server, f"http://127.0.0.1:{port}/", children


def _play(server: ApiServer, children: list[Child], reached: Callable[[Step], None]) -> None:
    for step in STORY:
        for pod, phase in step.pod_phases.items():
            server.set_pod_phase(NAMESPACE, pod, phase)
        try:
            wait_for(lambda: _shows(server, step), f"the result of: {step.caption}")  # noqa: B023
        except KubeshardError:
            click.echo("".join(child.output() for child in children), err=True)
            raise
        reached(step)


def _shows(server: ApiServer, step: Step) -> bool:
    phases = {name: status.get("phase") for name, _, status in _read(server, "podgroups")}
    used = [status.get("used") for _, _, status in _read(server, "elasticquotas")]
    states = [_state(status) for _, _, status in _read(server, "kubeclusters")]
    return (phases, used, states) == (step.groups, [step.used], [step.slurm])


def _show_live(console: Console, server: ApiServer, dashboard: str, children: list[Child]) -> None:
    kubectl = shlex.join([*server.kubectl_command(), "--namespace", NAMESPACE])
    console.print(f"\nDashboard:  {dashboard}")
    console.print(
        f"In another terminal, try:\n  {kubectl} get podgroups,elasticquotas,kubeclusters,pods\n"
    )
    with Live(console=console, auto_refresh=False) as live:

        def draw(caption: str) -> None:
            live.update(Group(_tables(server), Text(caption, "bold")), refresh=True)

        def linger(step: Step) -> None:
            draw(step.caption)
            time.sleep(_READING_TIME)

        _play(server, children, linger)
        while True:
            draw("Your turn: try `delete pod slurm-cpu-0` with that kubectl. Ctrl-C stops it all.")
            time.sleep(0.25)


def _tables(server: ApiServer) -> Group:
    groups = Table("PodGroup", "Phase", "MinMember", "Running", "Succeeded", "Failed")
    for name, spec, status in _read(server, "podgroups"):
        phase = status.get("phase", "")
        counts = [str(status.get(count, 0)) for count in ("running", "succeeded", "failed")]
        quorum = str(spec.get("minMember", 1))
        groups.add_row(name, Text(phase, _COLOURS.get(phase, "")), quorum, *counts)
    quotas = Table("ElasticQuota", "Used", "Max")
    for name, spec, status in _read(server, "elasticquotas"):
        quotas.add_row(name, _amounts(status.get("used", {})), _amounts(spec.get("max", {})))
    clusters = Table("KubeCluster", "Type", "State", "Active pods")
    for name, spec, status in _read(server, "kubeclusters"):
        state, replicas = _state(status), status.get("replicaStatuses", {})
        active = _amounts({kind: counts.get("active", 0) for kind, counts in replicas.items()})
        clusters.add_row(
            name, Text(spec["clusterType"]), Text(state, _COLOURS.get(state, "")), active
        )
    return Group(groups, quotas, clusters)


def _state(status: Any) -> str:
    return str(status["conditions"][-1]["type"]) if status.get("conditions") else ""


def _amounts(amounts: dict[str, object]) -> Text:
    return Text(", ".join(f"{name} {amount}" for name, amount in amounts.items()))


def _read(server: ApiServer, plural: str) -> list[tuple[str, Any, Any]]:
    group = "kubecluster.org" if plural == "kubeclusters" else "scheduling.x-k8s.io"
    path = f"/apis/{group}/v1alpha1/namespaces/{NAMESPACE}/{plural}"
    return [
        (item["metadata"]["name"], item.get("spec", {}), item.get("status", {}))
        for item in server.call("GET", path)["items"]
    ]
