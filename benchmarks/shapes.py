"""Shapes that nothing was tuned to, and every command, at the usual size and at ten times that."""

import statistics
import subprocess
import time
from contextlib import contextmanager
from functools import partial

from benchmarks import contenders
from benchmarks.world import LABEL, SCHEDULING, in_parallel, pod
from kubeshard import Key
from kubeshard.runtime.loading import installed_names
from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard.store.workqueue.backlog import backlog
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.hub import Publication
from tests.support.redis_keys import PREFIX

NAMESPACE = "shapes"
GROUPS = f"{SCHEDULING}/podgroups"
WAITING = {"phase": "Scheduling"}
LONGEST_SCRIPT = 50
REPLICAS = 10


def _add_pods(world, numbers, group_of, padding=0, owners_of=None):
    def add(number):
        body = pod(f"p{number}", group_of(number))
        if not group_of(number):
            del body["metadata"]["labels"][LABEL]
        if padding:
            body["metadata"]["annotations"] = {"padding": "x" * padding}
        if owners_of:
            body["metadata"]["ownerReferences"] = owners_of(number)
        world.add_pod(NAMESPACE, body, None if group_of(number) else "Running")

    in_parallel(add, numbers)


def _add_groups(world, names, quorum):
    in_parallel(lambda name: world.add("PodGroup", NAMESPACE, name, {"minMember": quorum}), names)


@contextmanager
def _cold_start(world, report, work, growth, groups, controllers="podgroup", **settings):
    """`growth` is the shape's name, its size, and the seconds that its requests alone take."""
    shape, size, bare = growth
    world.clear_statuses("podgroups")
    with (
        world.watching(GROUPS) as observer,
        contenders.kubeshard(world, controllers, **settings) as running,
    ):
        observer.until(groups, lambda status: status.get("phase") == "Scheduling")
        wait_for(partial(_has_settled, Store(running.redis.url, Settings.shard_count)), "all", 600)
        seconds = time.perf_counter() - running.started_at
        report.add(f"{work}: cold start", seconds, "s")
        yield running, observer
        report_costs(report, running)
    report.add_growth(shape, size, seconds, bare)


def _has_settled(store):
    produced, complete, leases = (f"{PREFIX}{name}" for name in ("produced", "complete", "leases"))
    listed = store.client.exists(produced) and not store.client.sdiff(produced, complete)
    return listed and not (backlog(store).total() or store.client.exists(leases))


def report_costs(report, running):
    report.add("The same: memory", running.megabytes(), "MB")
    longest = running.longest_command()
    report.add("The same: longest Redis command", longest, "ms", at_most=LONGEST_SCRIPT)


def _time_change(world, report, running, observer):
    times = []
    for number in range(10):
        running.wait_until_idle()
        started = time.perf_counter()
        world.server.set_pod_phase(NAMESPACE, f"p{number}", "Running")
        times.append(
            1000 * (observer.until(1, lambda s, n=number: s.get("running") == n + 1) - started)
        )
    for number in range(10):
        world.server.set_pod_phase(NAMESPACE, f"p{number}", "Pending")
    report.add("The same: change to status, p50", statistics.median(times), "ms")


def many_pods(world, report, most):
    """A fifteenth of the pods wait in one group, and the rest run. Each ten are a Deployment."""
    world.add_namespace(NAMESPACE)
    world.add("ElasticQuota", NAMESPACE, "quota", {})
    world.add("PodGroup", NAMESPACE, "huge", {"minMember": 100})
    Publication(world.server, "groups", "podgroups.scheduling.x-k8s.io")
    everything = {"hub": world.server.name, "publish": "podgroups.scheduling.x-k8s.io"}
    owners = []
    for made, count in ((0, most // 10), (most // 10, most)):
        owners += in_parallel(
            lambda number: world.add_deployment(NAMESPACE, f"w{number}", REPLICAS),
            range(made // REPLICAS, count // REPLICAS),
        )
        _add_pods(
            world,
            range(made, count),
            lambda number: "" if number % 15 and number > 9 else "huge",
            owners_of=lambda number, owners=owners: owners[number // REPLICAS],
        )
        bare = world.requests_alone()
        report.add(f"Only listing {count:,} pods", bare, "s")
        work = f"elasticquota, {count:,} pods in one namespace"
        with _cold_start(
            world, report, work, ("elasticquota's pods", count, bare), 0, "elasticquota"
        ):
            pass
        work = f"workloads, {count:,} pods in {len(owners):,} Deployments"
        growth = "workloads' pods", count, bare
        with _cold_start(world, report, work, growth, 0, "workloads") as (running, _):
            rows = f"workloads, {len(owners):,} rows"
            time_command(report, rows, "workloads", redis_url=running.redis.url)
        work = f"podgroup, one group of {count // 15:,} among {count:,} pods"
        growth = "the pods around one group", count, world.requests_alone(LABEL)
        with _cold_start(world, report, work, growth, 1) as (running, observer):
            _time_change(world, report, running, observer)
        work = f"All seven controllers, {count:,} pods"
        growth, names = ("all controllers' pods", count, bare), ",".join(installed_names())
        with _cold_start(world, report, work, growth, 1, names, **everything) as (
            running,
            observer,
        ):
            _time_change(world, report, running, observer)


def tiny_groups(world, report, most):
    world.add_namespace(NAMESPACE)
    for made, count in ((0, most // 10), (most // 10, most)):
        _add_groups(world, [f"g{number}" for number in range(made, count)], 1)
        _add_pods(world, range(made, count), lambda number: f"g{number}")
        growth = "groups of one", count, world.requests_alone(LABEL, "podgroups", WAITING)
        with _cold_start(world, report, f"podgroup, {count:,} groups of one", growth, count):
            pass


def fat_pods(world, report, most):
    world.add_namespace(NAMESPACE)
    for made, count in ((0, most // 10), (most // 10, most)):
        _add_groups(world, [f"g{number}" for number in range(made // 20, count // 20)], 20)
        _add_pods(world, range(made, count), lambda number: f"g{number // 20}", padding=50_000)
        growth = "pods of 50 kB", count, world.requests_alone(LABEL, "podgroups", WAITING)
        with _cold_start(world, report, f"podgroup, {count:,} pods of 50 kB", growth, count // 20):
            pass


def commands(world, report, keys):
    time_command(report, "--help", "--help", at_most=0.15)
    time_command(report, "crds", "crds")
    for name in ("rbac", "chart-values"):
        time_command(report, name, name, controllers=",".join(installed_names()))
    world.add_namespace(NAMESPACE)
    _add_pods(world, [0], lambda _: "")
    time_command(
        report, "owner", "owner", "pod/p0", "-n", NAMESPACE, kubeconfig=world.server.kubeconfig
    )
    with contenders.kubeshard(world, roles=["producer"]) as running:
        store = Store(running.redis.url, Settings.shard_count)
        for start in range(0, keys, 500):
            names = [
                Key(world.server.name, "podgroup", f"a/g{n}") for n in range(start, start + 500)
            ]
            enqueue(store, names)
            store.client.hset(f"{PREFIX}failures", mapping={key.stored: 3 for key in names})
        running.wait_until_idle()
        store.client.slowlog_reset()
        for name, *rest in (["status"], ["explain", "podgroup", "a/g7"]):
            work = f"{name}, {keys:,} keys due and failing"
            time_command(report, work, name, *rest, at_most=1, redis_url=running.redis.url)
        report.add(
            "Longest Redis command meanwhile",
            running.longest_command(),
            "ms",
            at_most=LONGEST_SCRIPT,
        )


def time_command(report, work, *arguments, at_most=None, rounds=5, **settings):
    def seconds():
        started = time.perf_counter()
        done = subprocess.run(
            [*KUBESHARD, *arguments], env=environment(**settings), capture_output=True
        )
        assert done.stdout, done.stderr
        return time.perf_counter() - started

    report.add(
        f"Command: {work}",
        statistics.median(seconds() for _ in range(rounds)),
        "s",
        at_most=at_most,
    )
