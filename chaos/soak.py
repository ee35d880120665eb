"""`make soak`: objects of every kind come and go under new names, and nothing may grow."""

import itertools
import statistics
import sys
import time
from functools import partial

import click
import psutil

from chaos import load
from chaos.rig import PROCESSES, Rig
from tests.support import kubeclusters
from tests.support.hub import Publication
from tests.support.nodes import Nodes
from tests.support.objects import becomes, container

_ALIVE, _KEPT = 5, 20
_EVERY = 1.5
_ALLOWED_GROWTH = 1.05


def _turn_over(server, cloud, filled, numbers):
    """Fills a new namespace, and empties older ones."""
    time.sleep(-time.monotonic() % _EVERY)  # a steady pace, however busy the machine is
    ns, name = Nodes(server, cloud), f"n{next(numbers)}"
    ns.add("a", "b")
    ns.run_pod("proxy", "a")
    ns.pool([cloud.new_ip()], name, {"podNamespace": ns.name})
    ns.record_set(f"{name}-set")
    ns.group(name, 2)
    for index in range(3):
        ns.pod(f"{name}-{index}", name, "Running", containers=[container(cpu="1")])
    ns.create("elasticquotas", name)
    ns.create("configmaps", name, load.SHARED, data={"name": name})
    # The ConfigMap has taken a name that this one needs, so its key fails until it is deleted.
    kubeclusters.create(ns, name=name, wait=False, Cpu=kubeclusters.replicas(2))
    kubeclusters.create(ns, name=f"{name}-ok", wait=False, Cpu=kubeclusters.replicas(2))
    filled.append((ns, name))
    if len(filled) > _ALIVE:
        _expect_served(*filled[-_ALIVE - 1])
        filled[-_ALIVE - 1][0].__exit__()
    if len(filled) > _KEPT:  # no garbage collector removes what a pass was creating meanwhile
        filled.pop(0)[0].__exit__()


def _expect_served(ns, name):
    """Processes that did no work would stay flat too."""
    ns.expect_group(name, "Running", running=3)
    ns.expect_used(name, {"cpu": "3"})
    ns.expect_published("a", "b", name=f"{name}-set")
    ns.expect_records(name, ns.get("floatingippools", name)["spec"]["ips"])
    becomes(lambda: sum(f"{name}-ok-" in pod for pod in kubeclusters.names(ns, "pods")), 3)


def _megabytes(process):
    """Not resident memory: a kernel that takes idle pages back would hide a leak in that."""
    memory = process.memory_full_info()
    return (memory.rss - memory.shared + memory.swap) / 1e6


@click.command()
@click.option("--minutes", default=20.0)
def main(minutes):
    """Compares the second quarter of the run with the last."""
    with Rig(recording=False) as rig:
        numbers, steps, samples = itertools.count(), [], []
        for server in rig.servers.values():
            Publication(
                server, "shared", "configmaps", labelSelector={"matchLabels": load.SHARED["labels"]}
            )
            steps.append(partial(_turn_over, server, rig.cloud, [], numbers))
        for name in PROCESSES:
            rig.launch(name)
        children = {**rig.processes, "redis": rig.redis.primary.child}
        processes = {name: psutil.Process(child.process.pid) for name, child in children.items()}
        with load.running(steps, pause=0):
            end_at = time.monotonic() + 60 * minutes
            while time.monotonic() < end_at:
                time.sleep(2)
                sizes = {f"{name}, MB": _megabytes(each) for name, each in processes.items()}
                samples.append(sizes | {"Redis keys": rig.redis.client.dbsize()})
        click.echo(f"{next(numbers):,} namespaces were filled and emptied.")
    quarter, grown = len(samples) // 4, []
    for name in samples[0]:
        means = [
            statistics.mean(sample[name] for sample in samples[n * quarter : (n + 1) * quarter])
            for n in range(4)
        ]
        click.echo(f"{name}, by quarter: {', '.join(f'{mean:.1f}' for mean in means)}")
        grown += [name] * (means[3] > _ALLOWED_GROWTH * means[1])
    sys.exit(f"Grown by more than a twentieth: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main()
