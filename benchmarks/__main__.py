"""`make bench`. Exits with 1 if a target is missed."""

import sys
from contextlib import contextmanager
from functools import partial

import click

from benchmarks import (
    admission,
    daemons,
    dashboard,
    elasticquota,
    fleet,
    growth,
    kubecluster,
    nodematch,
    operators,
    overheads,
    partitions,
    podgroup,
    redis_cpu,
    reliability,
    scopes,
    shapes,
    start_up,
    throughput,
    waiting,
    workloads,
)
from benchmarks.report import Report
from benchmarks.world import World
from kubeshard_cli.sandbox.sandbox import Sandbox

SHARING_PODS = ("podgroup", "noop", "overheads", "quota", "large")


@contextmanager
def fresh_world(etcd=None):
    with Sandbox() as sandbox:
        sandbox.etcd_program = etcd or sandbox.etcd_program
        yield World(sandbox)


def _parts(n, fresh):
    """By name: a function, and a size for each of its runs. Every run gets fresh servers."""
    return {
        "writes": [(throughput.status_writes, 5 * n)],
        "waiting": [(waiting.reconciles, 9 * n)],
        "distant": [(waiting.distant_writes, 5 * n)],
        "admission": [(admission.reviews, 10 * n)],
        "redis": [(redis_cpu.unbatched, max(100, 3 * n // 10))],
        "scopes": [(scopes.many_scopes, n)],
        "partitions": [(partitions.spread, n // 10)],
        "primaries": [(partitions.lost_primary, n // 50)],
        "namespaces": [(elasticquota.many_namespaces, size) for size in (n // 5, 2 * n)],
        "kubecluster": [
            (lambda _, report, size: kubecluster.many_clusters(fresh, report, size), n // 25),
            *((kubecluster.one_large_cluster, size) for size in (n // 5, 2 * n)),
        ],
        "workloads": [(workloads.roll_up, 2 * n)],
        "nodematch": [(nodematch.failover, max(2, size)) for size in (n // 100, n // 10)],
        "replication": [(fleet.replication, 10 * n)],
        "isolation": [(fleet.isolation, 20 * n)],
        "idle": [(fleet.idle, (10, max(11, n // 20)))],
        "scaling": [(reliability.scaling, 9 * n)],
        "daemons": [(daemons.idle, 5 * n)],
        "takeover": [(daemons.dead_worker, 5 * n)],
        "recovery": [(lambda world, report, _: reliability.recovery(world, report), 0)],
        "many": [(shapes.many_pods, 150 * n)],
        "tiny": [(shapes.tiny_groups, 20 * n)],
        "fat": [(shapes.fat_pods, 10 * n)],
        "clusters": [(growth.kubeclusters, size) for size in (n // 25, 10 * (n // 25))],
        "copies": [(growth.copies, size) for size in (10 * n, 100 * n)],
        "copier": [(operators.secret_copier, 2 * n)],
        "reloader": [(operators.reloader, 2 * n)],
        "start": [(start_up.beside_released, 9)],
        "commands": [(shapes.commands, 100 * n)],
        "dashboard": [(dashboard.pages, 100 * n)],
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
    if "overheads" in parts:
        overheads.history_and_tracing(world, report, groups)
    if "quota" in parts:
        elasticquota.one_namespace(world, report, groups)
        elasticquota.beside_go(world, report, groups)
    if "large" in parts:
        made = groups
        for size, run in (
            (3 * groups, elasticquota.beside_go),
            (5 * groups, podgroup.at_scale),
            (15 * groups // 2, elasticquota.beside_go),
        ):
            click.echo(f"Growing to {size * podgroup.GROUP_SIZE:,} pods ...", err=True)
            world.add_groups(podgroup.NAMESPACE, range(made, size), podgroup.GROUP_SIZE)
            run(world, report, made := size)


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
