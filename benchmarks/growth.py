"""kubecluster and replication at the usual size and at ten times that, each on a fresh server."""

import time

from benchmarks import contenders, fleet, kubecluster
from benchmarks.shapes import report_costs, time_command
from benchmarks.world import World, in_parallel
from tests.support.hub import COPIES


def kubeclusters(world, report, clusters):
    world.add_namespace(kubecluster.NAMESPACE)
    with contenders.kubeshard(world, "kubecluster") as running:
        seconds = kubecluster.seconds_to_create(world, running, clusters)
        work = f"kubecluster, {clusters:,} clusters of {kubecluster.SIZE}: every pod and service"
        report.add(work, seconds, "s")
        report_costs(report, running)
    report.add_growth("kubecluster's clusters", clusters, seconds)


def copies(hub, report, count):
    source = World(hub.sandbox, "source")
    source.add_namespace(fleet.NAMESPACE)
    in_parallel(lambda number: fleet.add_map(source, number), range(count))
    with contenders.kubeshard(hub, "replication", **fleet.serving(hub, source)) as running:
        running.wait_until_idle()
        with hub.watching(f"{COPIES}/cachedobjects") as observer:
            started = time.perf_counter()
            publication = fleet.publish(source)
            seconds = observer.count(count) - started
        report.add(f"replication, {count:,} objects: every copy", seconds, "s")
        publication.expect_ready(count)
        running.wait_until_idle()
        report_costs(report, running)
    report.add_growth("replication's objects", count, seconds)
    work = f"copies, {count:,} of them"
    time_command(report, work, "copies", "cm", rounds=1, kubeconfig=hub.server.kubeconfig)
