"""The roll-up beside podgroup's cold start, its command, and cached lookups beside live ones."""

import statistics
import subprocess
import time

from benchmarks import contenders
from benchmarks.podgroup import GROUPS
from benchmarks.throughput import ROUNDS
from benchmarks.world import in_parallel, pod
from kubeshard.owners import OwnerKey, Owners
from kubeshard.owners.cached import CachedReader
from kubeshard.owners.reader import Reader
from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard.store.inspection.results import read_results
from kubeshard.store.owners.cache import OwnerCache
from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers.controllers.workloads import workloads
from kubeshard_workers.controllers.workloads.tally import Tally
from tests.support.redis_keys import PREFIX

NAMESPACE = "apps"
SIZE = 10


def _deploy(world, number):
    """A Deployment, its ReplicaSet and their pods. Each two share a PodGroup of 20."""
    name, group = f"w{number}", f"g{number // 2}"
    owners = world.add_deployment(NAMESPACE, name, SIZE)
    for index in range(SIZE):
        body = pod(f"{name}-{index}", group, number % 50)
        body["metadata"]["ownerReferences"] = owners
        world.add_pod(NAMESPACE, body, "Running")
    if number % 2 == 0:
        world.add("PodGroup", NAMESPACE, group, {"minMember": 2 * SIZE})
    return OwnerKey("apps/v1", "ReplicaSet", NAMESPACE, name, owners[0]["uid"])


def roll_up(world, report, count):
    world.add_namespace(NAMESPACE)
    replica_sets = in_parallel(lambda number: _deploy(world, number), range(count))
    podgroup, ours = [], []
    for _ in range(ROUNDS):
        world.clear_statuses("podgroups")
        with world.watching(GROUPS) as observer, contenders.kubeshard(world) as running:
            done_at = observer.until(count // 2, lambda status: status.get("phase") == "Running")
            podgroup.append(done_at - running.started_at)
        with contenders.kubeshard(world, "workloads") as running:
            url, client = running.redis.url, running.redis.client
            tallies = f"{PREFIX}state:{world.server.name}\tworkloads"
            wait_for(lambda c=client, t=tallies: c.hlen(t) == count, "the roll-up", 300)
            ours.append(time.perf_counter() - running.started_at)
            found = read_results(url, workloads.own_view, Tally)[world.server.name].values
            assert {(each.owner.kind, each.pods) for each in found} == {("Deployment", SIZE)}
            if len(ours) == ROUNDS:
                running.wait_until_idle()
                _time_the_command(report, url, count)
                _time_lookups(world, report, url, replica_sets)
    work = f"workloads, {count * SIZE:,} pods in {count:,} Deployments: cold start"
    report.add(
        work, statistics.median(ours), "s", "podgroup", statistics.median(podgroup), at_most=2
    )


def _time_the_command(report, url, count):
    def seconds():
        started = time.perf_counter()
        table = subprocess.check_output([*KUBESHARD, "workloads"], env=environment(redis_url=url))
        assert len(table.splitlines()) == count + 2
        return time.perf_counter() - started

    took = statistics.median(seconds() for _ in range(ROUNDS))
    report.add(f"`kubeshard workloads`, {count:,} rows", took, "s", at_most=1)


def _time_lookups(world, report, url, keys):
    cluster, store = world.server.cluster, Store(url, Settings.shard_count)
    cache = OwnerCache(store, Settings())

    def rate(reader_for):
        started = time.perf_counter()
        for key in keys:
            assert Owners(reader_for(key)).top_owner(key).kind == "Deployment"
        return len(keys) / (time.perf_counter() - started)

    def cached(key):
        return CachedReader(cluster, cache, f"{cluster.name}\tbench\t{key.name}")

    rounds = [(rate(cached), rate(lambda _: Reader(cluster))) for _ in range(ROUNDS)]
    mine, live = map(statistics.median, zip(*rounds, strict=True))
    report.add(
        "Owner lookups, ReplicaSet to Deployment, cached",
        mine,
        "/s",
        "from the API",
        live,
        at_least=10,
    )
