"""`make bench`. Exits with 1 if a target is missed."""

import sys
from contextlib import contextmanager

import click

from benchmarks import elasticquota, fleet, kubecluster, nodematch, podgroup, throughput, workloads
from benchmarks.report import Report
from benchmarks.world import World
from kubeshard_cli.sandbox.sandbox import Sandbox

PARTS = (
    "podgroup",
    "noop",
    "quota",
    "large",
    "writes",
    "namespaces",
    "kubecluster",
    "workloads",
    "nodematch",
    "replication",
    "isolation",
    "idle",
)


@contextmanager
def fresh_world():
    with Sandbox() as sandbox:
        yield World(sandbox)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--groups", default=1000, help="Groups of 20 pods; other sizes follow from it.")
def main(parts, groups):
    """Runs the named parts, or all."""
    parts, report = set(parts or PARTS), Report()
    if parts & {"podgroup", "noop", "quota", "large"}:
        with fresh_world() as world:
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
    if "writes" in parts:
        with fresh_world() as world:
            throughput.status_writes(world, report, 5 * groups)
    if "namespaces" in parts:
        with fresh_world() as world:
            elasticquota.many_namespaces(world, report, 2 * groups)
    if "kubecluster" in parts:
        kubecluster.many_clusters(fresh_world, report, max(1, groups // 25))
        with fresh_world() as world:
            kubecluster.one_large_cluster(world, report, 2 * groups)
    if "workloads" in parts:
        with fresh_world() as world:
            workloads.roll_up(world, report, 2 * groups)
    if "nodematch" in parts:
        with fresh_world() as world:
            nodematch.failover(world, report, max(2, groups // 10))
    if "replication" in parts:
        with fresh_world() as world:
            fleet.replication(world, report, 10 * groups)
    if "isolation" in parts:
        with fresh_world() as world:
            fleet.isolation(world, report, 20 * groups)
    if "idle" in parts:
        with fresh_world() as world:
            fleet.idle(world, report, (5, max(6, groups // 20)))
    click.echo(report)
    sys.exit(bool(report.missed))


main()
