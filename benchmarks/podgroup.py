"""Cold start, memory, CPU per irrelevant event and latency, beside kopf and Go."""

import statistics
import time
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import uuid4

from benchmarks import contenders
from benchmarks.world import LABEL, SCHEDULING, in_parallel, pod

NAMESPACE = "load"
GROUP_SIZE = 20
GROUPS = f"{SCHEDULING}/podgroups"


@dataclass
class Figures:
    start: float = 0
    first_status: float = 0
    own_cpu: float = 0
    servers_cpu: float = 0
    memory: float = 0
    busy_event: float = 0
    sparse_event: float = 0
    latencies: tuple = ()
    after_pause: tuple = ()


def beside_peers(world, report, groups):
    pods = groups * GROUP_SIZE
    ours = _measure(world, contenders.kubeshard, groups)
    kopf = _measure(world, contenders.kopf, groups)
    go = Figures()
    with contenders.go_quota_controller(world, NAMESPACE, pods) as running:
        go.start, go.memory = running.ready_at - running.started_at, running.megabytes()
        _time_irrelevant_events(world, running, groups, go)

    size = f"{pods:,} pods"
    cold = f"Cold start, {size} in {groups:,} groups"
    start, bare = _beside_requests_alone(world, groups)
    report.add(cold, start, "s", "kopf", kopf.start, at_most=1 / 7)
    report.add("The same", start, "s", "the requests alone", bare, at_most=1.15)
    report.add("The same, where Go writes one status", start, "s", "Go", go.start)
    report.add("The same: until the first status", ours.first_status, "s")
    report.add("CPU for that cold start", ours.own_cpu, "s", "kopf", kopf.own_cpu)
    report.add("The same, in the API server and etcd", ours.servers_cpu, "s")
    report.add(f"Memory, {size}", ours.memory, "MB", "kopf", kopf.memory, at_most=1 / 3)
    report.add(f"Memory, {size}", ours.memory, "MB", "Go", go.memory, at_most=0.5)
    cpu = "CPU per irrelevant pod event"
    report.add(cpu, ours.busy_event, "µs", "Go", go.busy_event, at_most=0.5)
    report.add(cpu, ours.busy_event, "µs", "kopf", kopf.busy_event)
    report.add(f"{cpu}, at 50 a second", ours.sparse_event, "µs", "Go", go.sparse_event, at_most=1)
    for work, field in (("", "latencies"), (", after a 6 s pause", "after_pause")):
        mine, theirs = (statistics.median(getattr(each, field)) for each in (ours, kopf))
        report.add(
            f"Pod created to status seen{work}, p50", mine, "ms", "kopf", theirs, at_most=1.5
        )
    p99 = statistics.quantiles(ours.latencies + ours.after_pause, n=100)[-1]
    report.add("Pod created to status seen, p99", p99, "ms", at_most=50)


def at_scale(world, report, groups):
    pods = groups * GROUP_SIZE
    world.clear_statuses("podgroups")
    with world.watching(GROUPS) as observer, contenders.kubeshard(world) as running:
        start = observer.until(groups, _is_running) - running.started_at
        memory = running.megabytes()
        slowest = running.longest_command()
    with contenders.go_quota_controller(world, NAMESPACE, pods) as go:
        report.add(f"Cold start, {pods:,} pods", start, "s", "Go", go.ready_at - go.started_at)
        report.add(f"Memory, {pods:,} pods", memory, "MB", "Go", go.megabytes(), at_most=0.25)
    report.add("Longest Redis command meanwhile", slowest, "ms", at_most=50)


def _beside_requests_alone(world, groups):
    """The medians of three turns each, since a garbage collection in the API server, which one
    run meets and another does not, is as large as the margin of the target.
    """
    ours, bare = [], []
    for _ in range(3):
        with _cold_start(world, contenders.kubeshard, groups) as (_, _, figures):
            ours.append(figures.start)
        status = {"phase": "Running", "running": GROUP_SIZE}
        bare.append(world.requests_alone(LABEL, "podgroups", status))
    return statistics.median(ours), statistics.median(bare)


def _is_running(status):
    return status.get("phase") == "Running" and status.get("running") == GROUP_SIZE


@contextmanager
def _cold_start(world, contender, groups):
    figures = Figures()
    world.clear_statuses("podgroups")
    with world.watching(GROUPS) as observer, contender(world) as running:
        servers = contenders.servers(world)
        before = servers.cpu_seconds()
        figures.start = observer.until(groups, _is_running) - running.started_at
        figures.first_status = observer.first_seen_at - running.started_at
        figures.own_cpu, figures.servers_cpu = running.cpu_seconds(), servers.cpu_seconds() - before
        figures.memory = running.megabytes()
        yield running, observer, figures


def _measure(world, contender, groups):
    with _cold_start(world, contender, groups) as (running, observer, figures):
        _time_irrelevant_events(world, running, groups, figures)
        _time_latency(world, running, observer, figures)
    return figures


def _time_irrelevant_events(world, running, groups, figures):
    """An annotation changes on members, so the events reach the controller and mean nothing."""

    def annotate(index):
        name = f"g{index % groups}-{index // groups % GROUP_SIZE}"
        patch = {"metadata": {"annotations": {"touched": uuid4().hex}}}
        world.call("PATCH", f"/api/v1/namespaces/{NAMESPACE}/pods/{name}", patch)

    def sparsely(index):
        annotate(index)
        time.sleep(0.02)

    def microseconds_each(function, count, threads):
        running.wait_until_idle()
        before = running.cpu_seconds()
        in_parallel(function, range(count), threads)
        running.wait_until_idle()
        return (running.cpu_seconds() - before) / count * 1e6

    figures.busy_event = microseconds_each(annotate, 10_000, 8)
    figures.sparse_event = microseconds_each(sparsely, 250, 1)


def _time_latency(world, running, observer, figures, samples=300, pauses=6, after_each=4):
    namespace = f"latency-{uuid4().hex[:8]}"
    world.add_namespace(namespace)
    names = [f"l{index}" for index in range(samples + pauses * after_each)]
    for name in names:
        world.add("PodGroup", namespace, name, {"minMember": 1})
    observer.until(len(names), lambda status: status.get("phase") == "Pending")
    running.wait_until_idle()

    def milliseconds():
        name = names.pop()
        time.sleep(0.03)
        sent_at = time.perf_counter()
        world.add_pod(namespace, pod(name, name))
        return 1000 * (observer.until(1, lambda s: s.get("phase") == "Scheduling") - sent_at)

    figures.latencies = tuple(milliseconds() for _ in range(samples))
    for _ in range(pauses):
        time.sleep(6)  # shards go cold, and are then woken through RQ
        figures.after_pause += tuple(milliseconds() for _ in range(after_each))
    world.call("DELETE", f"{SCHEDULING}/namespaces/{namespace}/podgroups")
    world.call("DELETE", f"/api/v1/namespaces/{namespace}/pods")
