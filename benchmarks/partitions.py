"""A Redis Cluster beside a single primary, and what the loss of one primary does to the others."""

import time
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import quantiles

from benchmarks.contenders import Running
from benchmarks.fleet import NAMESPACE, serving
from benchmarks.world import SCHEDULING, World, in_parallel, pod
from chaos.redis_cluster import FLEET, Shards
from kubeshard_cli.children import stop_all
from kubeshard_cli.sandbox.waiting import reserved_port
from tests.support.installation import metric

_GROUPS = f"{SCHEDULING}/podgroups"
_IDLE_FOR = 10


def _fleet(sandbox, names, groups):
    worlds = [World(sandbox, name, ["podgroup"]) for name in names]
    for world in worlds:
        world.add_namespace(NAMESPACE)
        world.add_groups(NAMESPACE, range(groups), 1)
    return worlds


@contextmanager
def _installation(worlds, url, groups):
    """Yields the producer and the worker, once every group has its status."""

    def launch(role):
        port, settings = reserved_port(), serving(*worlds)
        child = worlds[0].sandbox.kubeshard(
            role,
            controllers="podgroup",
            redis_url=url,
            http_host="127.0.0.1",
            http_port=port,
            **settings,
        )
        child.port = port
        return child

    for world in worlds:
        world.clear_statuses("podgroups")
    with _until_all(worlds, groups, lambda status: status.get("running") == 1):
        children = [launch("producer"), launch("worker")]
    try:
        yield children
    finally:
        stop_all(children)


@contextmanager
def _until_all(worlds, groups, is_right):
    with ExitStack() as stack:
        observers = [stack.enter_context(world.watching(_GROUPS)) for world in worlds]
        yield
        for observer in observers:
            observer.until(groups, is_right)


def _cpu_of_each(children, work):
    meters = [Running([child], 0) for child in children]
    before = [each.cpu_seconds() for each in meters]
    work()
    return [each.cpu_seconds() - earlier for each, earlier in zip(meters, before, strict=True)]


def _keep_busy(worlds, groups):
    """Every pod stops running and starts again, in all clusters at once."""

    def set_phases(phase, world):
        for number in range(groups):
            world.server.set_pod_phase(NAMESPACE, f"g{number}-0", phase)

    for phase, running in (("Pending", 0), ("Running", 1)) * 2:
        with _until_all(worlds, groups, lambda status, n=running: status.get("running", 0) == n):
            in_parallel(partial(set_phases, phase), worlds, len(worlds))


def spread(first, report, groups):
    sandbox, busiest, idle = first.sandbox, [], []
    first.server.stop()
    worlds = _fleet(sandbox, [f"cluster-{number}" for number in range(1, 13)], groups)
    single, cluster = sandbox.redis(), sandbox.redis_cluster(3)
    for url, servers in ((single.url, [single]), (cluster.url, cluster.servers)):
        with _installation(worlds, url, groups) as (_, worker):
            primaries = [each.child for each in servers]
            busiest.append(max(_cpu_of_each(primaries, partial(_keep_busy, worlds, groups))))
            time.sleep(_IDLE_FOR)  # until the last leases would have ended
            idle += _cpu_of_each([worker], partial(time.sleep, _IDLE_FOR))
    work = "Twelve busy clusters on three primaries: CPU of the busiest"
    report.add(work, busiest[1], "s", "a single primary", busiest[0], at_most=0.5)
    percent = [100 * each / _IDLE_FOR for each in idle]
    report.add("The same: CPU of an idle worker", percent[1], "% of a core", "there", percent[0])


def lost_primary(first, report, groups):
    """Each cluster is on a primary of its own. That of `east` also has the fleet's keys."""
    first.server.stop()
    worlds, shards = _fleet(first.sandbox, ["west", "east", "south"], groups), Shards(first.sandbox)
    assert len({shards.primary_of(each.server.name) for each in worlds}) == len(worlds)
    assert shards.primary_of("east") is shards.primary_of(FLEET)
    bystander, made = worlds[-1], groups
    with _installation(worlds, shards.url, groups) as (producer, _):
        listings = partial(metric, producer, "kubeshard_watch_lists_total", cluster="south")
        before = listings()
        for what, fault in (
            ("another cluster's primary is killed", shards.kill("west")),
            ("another cluster's primary hangs", shards.freeze("west")),
            ("the fleet's primary is killed", shards.kill(FLEET)),
            ("the fleet's primary hangs", shards.freeze(FLEET)),
        ):
            times, ends_at = [], float("inf")
            while time.monotonic() < ends_at:
                if ends_at == float("inf") and next(fault, None) is None:
                    ends_at = time.monotonic() + 8  # past the pause that follows a failover
                times.append(_pod_to_status(bystander, f"g{(made := made + 1)}"))
                time.sleep(0.03)
            p99 = 1000 * quantiles(times, n=100, method="inclusive")[98]
            report.add(f"Pod to status while {what}, p99", p99, "ms", at_most=1000)
        report.add("Listings of that cluster meanwhile", listings() - before, "", at_most=0)


def _pod_to_status(world, group):
    with world.watching(_GROUPS) as observer:
        world.add("PodGroup", NAMESPACE, group, {"minMember": 1})
        started = time.perf_counter()
        world.add_pod(NAMESPACE, pod(group, group))
        return observer.until(1, lambda status: status.get("phase") == "Scheduling") - started
