"""`make bench`. Exits with 1 if a target is missed."""

import sys
from contextlib import contextmanager

import click

from benchmarks import (
    elasticquota,
    fleet,
    kubecluster,
    nodematch,
    podgroup,
    reliability,
    shapes,
    throughput,
    workloads,
)
from benchmarks.report import Report
from benchmarks.world import World
from kubeshard_cli.sandbox.sandbox import Sandbox

SHARING_PODS = ("podgroup", "noop", "quota", "large")
# Each gets fresh servers, the report and the number of groups.
PARTS = {
    "writes": lambda world, report, n: throughput.status_writes(world, report, 5 * n),
    "namespaces": lambda world, report, n: elasticquota.many_namespaces(world, report, 2 * n),
    "kubecluster": lambda world, report, n: (
        kubecluster.many_clusters(fresh_world, report, max(1, n // 25)),
        kubecluster.one_large_cluster(world, report, 2 * n),
    ),
    "workloads": lambda world, report, n: workloads.roll_up(world, report, 2 * n),
    "nodematch": lambda world, report, n: nodematch.failover(world, report, max(2, n // 10)),
    "replication": lambda world, report, n: fleet.replication(world, report, 10 * n),
    "isolation": lambda world, report, n: fleet.isolation(world, report, 20 * n),
    "idle": lambda world, report, n: fleet.idle(world, report, (5, max(6, n // 20))),
    "scaling": lambda world, report, n: reliability.scaling(world, report, 9 * n),
    "recovery": lambda world, report, _: reliability.recovery(world, report),
    "many": lambda world, report, n: shapes.many_pods(world, report, 150 * n),
    "tiny": lambda world, report, n: shapes.tiny_groups(world, report, 20 * n),
    "fat": lambda world, report, n: shapes.fat_pods(world, report, 10 * n),
    "commands": lambda world, report, n: shapes.commands(world, report, 100 * n),
}


@contextmanager
def fresh_world():
    with Sandbox() as sandbox:
        yield World(sandbox)


def _on_shared_pods(world, report, groups, parts):
    click.echo(f"Creating {groups * podgroup.GROUP_SIZE:,} running pods ...", err=True)
    world.add_namespace(podgroup.NAMESPACE)
    world.add_groups(podgroup.NAMESPACE, range(groups), podgroup.GROUP_SIZE)
    if "podgroup" in parts:
        podgroup.beside_peers(world, report, groups)
    if "noop" in parts:
        throughput.no_op(world, report, groups)
    if "quota" in parts:
        elasticquota.one_namespace(world, report, groups)
    if "large" in parts:
        click.echo("Creating four times as many again ...", err=True)
        world.add_groups(podgroup.NAMESPACE, range(groups, 5 * groups), podgroup.GROUP_SIZE)
        podgroup.at_scale(world, report, 5 * groups)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*SHARING_PODS, *PARTS]))
@click.option("--groups", default=1000, help="Groups of 20 pods; other sizes follow from it.")
def main(parts, groups):
    """Runs the named parts, or all."""
    parts, report = parts or (*SHARING_PODS, *PARTS), Report()
    if set(parts) & set(SHARING_PODS):
        with fresh_world() as world:
            _on_shared_pods(world, report, groups, parts)
    for part in filter(None, map(PARTS.get, parts)):
        with fresh_world() as world:
            part(world, report, groups)
    click.echo(report)
    sys.exit(bool(report.missed))


main()
