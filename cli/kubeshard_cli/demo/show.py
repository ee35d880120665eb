"""Starts everything in a sandbox, plays the story, and shows the statuses as they change."""

import shlex
import time
from collections.abc import Callable

import click
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kubeshard.errors import KubeshardError
from kubeshard_cli.children import KUBESHARD, interrupt_on_termination
from kubeshard_cli.demo.stage import NAMESPACE, NODES, Stage, state_of
from kubeshard_cli.demo.story import STORY, Step, observe
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import wait_for

_COLOURS = {"Running": "green", "Finished": "blue", "Failed": "red", "Scheduling": "yellow"}
_READING_TIME = 2.5


def run_demo(*, check: bool, redis_cluster: bool) -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    interrupt_on_termination()
    try:
        with Sandbox() as sandbox:
            console.print("Starting two API servers, Redis, a producer and two workers ...")
            stage = Stage(sandbox, redis_cluster=redis_cluster)
            if check:
                _play(stage, lambda step: console.print(f"ok  {step.caption}"))
                console.print(_tables(stage))
                console.print("Every status is as expected.")
            else:
                _show_live(console, stage)
    except KeyboardInterrupt:
        if check:
            raise click.Abort from None
        console.print("Stopped. Nothing is left running.")


def _play(stage: Stage, reached: Callable[[Step], None]) -> None:
    expected: dict[str, object] = {}
    for step in STORY:
        step.act(stage)
        expected |= step.changes
        try:
            wait_for(lambda: observe(stage) == expected, f"the result of: {step.caption}")  # noqa: B023
        except KubeshardError:
            click.echo("".join(child.output() for child in stage.children), err=True)
            raise
        reached(step)


def _show_live(console: Console, stage: Stage) -> None:
    kubectl = shlex.join([*stage.central.kubectl_command(), "--namespace", NAMESPACE])
    console.print(f"\nDashboard:  {stage.dashboard}")
    console.print(f"Redis:      {stage.redis_url}")
    console.print(
        "In another terminal, try:",
        f"  {kubectl} get podgroups,elasticquotas,kubeclusters,pods",
        f"  {shlex.join([*KUBESHARD, 'status', '--redis-url', stage.redis_url])}\n",
        sep="\n",
    )
    with Live(console=console, auto_refresh=False) as live:

        def draw(caption: str) -> None:
            live.update(Group(_tables(stage), Text(caption, "bold")), refresh=True)

        def linger(step: Step) -> None:
            draw(step.caption)
            time.sleep(_READING_TIME)

        _play(stage, linger)
        while True:
            draw("Your turn: try `delete pod slurm-cpu-0` with that kubectl. Ctrl-C stops it all.")
            time.sleep(0.25)


def _tables(stage: Stage) -> Group:
    groups = Table("PodGroup", "Phase", "MinMember", "Running", "Succeeded", "Failed")
    for name, spec, status in stage.read("podgroups"):
        phase = status.get("phase", "")
        counts = [str(status.get(count, 0)) for count in ("running", "succeeded", "failed")]
        quorum = str(spec.get("minMember", 1))
        groups.add_row(name, Text(phase, _COLOURS.get(phase, "")), quorum, *counts)
    quotas = Table("ElasticQuota", "Used", "Max")
    for name, spec, status in stage.read("elasticquotas"):
        quotas.add_row(name, _amounts(status.get("used", {})), _amounts(spec.get("max", {})))
    clusters = Table("KubeCluster", "Type", "State", "Active pods")
    for name, spec, status in stage.read("kubeclusters"):
        state, replicas = state_of(status), status.get("replicaStatuses", {})
        active = _amounts({kind: counts.get("active", 0) for kind, counts in replicas.items()})
        clusters.add_row(
            name, Text(spec["clusterType"]), Text(state, _COLOURS.get(state, "")), active
        )
    fleet = Table("Cluster", "Release, as the hub has it", "Ingress nodes that serve")
    serving = {"edge": f"{', '.join(stage.serving())} (of {len(NODES)})"}
    for name, version in sorted(stage.releases().items()):
        fleet.add_row(Text(name), Text(version), serving.get(name, ""))
    return Group(groups, quotas, clusters, fleet)


def _amounts(amounts: dict[str, object]) -> Text:
    return Text(", ".join(f"{name} {amount}" for name, amount in amounts.items()))
