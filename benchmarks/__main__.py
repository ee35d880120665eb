"""`make bench`. Exits with 1 if a target is missed."""

import sys
from contextlib import contextmanager
from functools import partial

import click

from benchmarks import (
    elasticquota,
    fleet,
    growth,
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


@contextmanager
def fresh_world(etcd=None):
    with Sandbox() as sandbox:
        sandbox.etcd_program = etcd or sandbox.etcd_program
        yield World(sandbox)


def _parts(n, fresh):
    """By name: a function, and a size for each of its runs. Every run gets fresh servers."""
    return {
        "writes": [(throughput.status_writes, 5 * n)],
        "namespaces": [(elasticquota.many_namespaces, size) for size in (n // 5, 2 * n)],
        "kubecluster": [
            (lambda _, report, size: kubecluster.many_clusters(fresh, report, size), n // 25),
            *((kubecluster.one_large_cluster, size) for size in (n // 5, 2 * n)),
        ],
        "workloads": [(workloads.roll_up, 2 * n)],
        "nodematch": [(nodematch.failover, max(2, size)) for size in (n // 100, n // 10)],
        "replication": [(fleet.replication, 10 * n)],
        "isolation": [(fleet.isolation, 20 * n)],
        "idle": [(fleet.idle, (5, max(6, n // 20)))],
        "scaling": [(reliability.scaling, 9 * n)],
        "recovery": [(lambda world, report, _: reliability.recovery(world, report), 0)],
        "many": [(shapes.many_pods, 150 * n)],
        "tiny": [(shapes.tiny_groups, 20 * n)],
        "fat": [(shapes.fat_pods, 10 * n)],
        "clusters": [(growth.kubeclusters, size) for size in (n // 25, 10 * (n // 25))],
        "copies": [(growth.copies, size) for size in (10 * n, 100 * n)],
        "commands": [(shapes.commands, 100 * n)],
    }


PARTS = (*SHARING_PODS, *_parts(0, None))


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
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option(
    "--groups", default=1000, type=click.IntRange(100), help="Of 20 pods; other sizes follow."
)
@click.option("--etcd", type=click.Path(exists=True), help="A program in place of the sandbox's.")
def main(parts, groups, etcd):
    """Runs the named parts, or all."""
    parts, report, fresh = parts or PARTS, Report(), partial(fresh_world, etcd)
    if set(parts) & set(SHARING_PODS):
        with fresh() as world:
            _on_shared_pods(world, report, groups, parts)
    for part in parts:
        for run, size in _parts(groups, fresh).get(part, ()):
            with fresh() as world:
                run(world, report, size)
    click.echo(report)
    sys.exit(bool(report.missed))


main()
