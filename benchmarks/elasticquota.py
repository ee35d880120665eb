"""ElasticQuota with many pods in one namespace, and with many namespaces."""

import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from uuid import uuid4

from benchmarks import contenders
from benchmarks.podgroup import GROUP_SIZE, NAMESPACE
from benchmarks.world import SCHEDULING, in_parallel, pod
from kubeshard import Quantity

QUOTAS = f"{SCHEDULING}/elasticquotas"
SPEC = {"max": {"cpu": "1M", "memory": "1Pi"}}
PER_NAMESPACE = 10
_MANY_PODS = 50_000


def one_namespace(world, report, groups):
    pods = groups * GROUP_SIZE
    with _one_quota(world):
        _measure(world, report, f"{pods:,} pods in one namespace", 1, pods, NAMESPACE, "g0-0")


def beside_go(world, report, groups):
    """The same job as Go's quota controller: to add up the pods of one namespace.

    While no pod changes, an old etcd cannot tell the API server that its cache is current.
    kubeshard then lists from etcd, and Go from the cache regardless. So both cases are measured.
    """
    pods = groups * GROUP_SIZE
    rounds = 3 if pods < _MANY_PODS else 1
    for state, meanwhile in (
        ("at rest", nullcontext()),
        ("while one changes", _one_changing(world)),
    ):
        with _one_quota(world), meanwhile:
            runs = [(*_ours(world, pods), *_go(world, pods)) for _ in range(rounds)]
        seconds, cpu, go_seconds, go_cpu = map(statistics.median, zip(*runs, strict=True))
        work = f"elasticquota, cold start, {pods:,} pods {state}"
        report.add(work, seconds, "s", "Go", go_seconds, at_most=0.75)
        report.add(
            "The same, against the further target", seconds, "s", "Go", go_seconds, at_most=0.5
        )
        report.add("The same: CPU in the API server and etcd", cpu, "s", "Go", go_cpu, at_most=1.5)
        rounds = 1


def _ours(world, pods):
    """The seconds until the sum is written, and the servers' CPU time meanwhile."""
    world.clear_statuses("elasticquotas")
    servers = contenders.servers(world)
    with world.watching(QUOTAS) as observer, contenders.kubeshard(world, "elasticquota") as running:
        before = servers.cpu_seconds()
        seconds = observer.until(1, _counts(pods)) - running.started_at
        return seconds, servers.cpu_seconds() - before


def _go(world, pods):
    with contenders.go_quota_controller(world, NAMESPACE, pods) as running:
        return running.ready_at - running.started_at, running.servers_cpu


@contextmanager
def _one_quota(world):
    world.add("ElasticQuota", NAMESPACE, "quota", SPEC)
    yield
    world.call("DELETE", f"{SCHEDULING}/namespaces/{NAMESPACE}/elasticquotas/quota")


@contextmanager
def _one_changing(world):
    """An annotation of one pod changes ten times a second."""

    def annotate():
        while not done.wait(0.1):
            patch = {"metadata": {"annotations": {"touched": uuid4().hex}}}
            world.call("PATCH", f"/api/v1/namespaces/{NAMESPACE}/pods/g0-0", patch)

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        annotating = pool.submit(annotate)
        try:
            yield
        finally:
            done.set()
        annotating.result()


def _counts(pods):
    memory = str(Quantity.parse("128Mi") * pods)
    return lambda status: status.get("used", {}).get("memory") == memory


def many_namespaces(world, report, count):
    def fill(number):
        namespace = f"team-{number}"
        world.add_namespace(namespace)
        world.add("ElasticQuota", namespace, "quota", SPEC)
        for index in range(PER_NAMESPACE):
            world.add_pod(namespace, pod(f"p{index}", "", index), "Running")

    in_parallel(fill, range(count))
    shape = f"{count:,} namespaces of {PER_NAMESPACE} pods"
    start = _measure(world, report, shape, count, PER_NAMESPACE, "team-0", "p0")
    bare = world.requests_alone("", "elasticquotas", {"used": {"memory": "1Gi"}})
    report.add_growth("elasticquota's namespaces", count, start, bare)


def _measure(world, report, shape, quotas, pods_each, namespace, changing_pod):
    """Returns the seconds that the cold start took."""
    with world.watching(QUOTAS) as observer, contenders.kubeshard(world, "elasticquota") as running:
        start = observer.until(quotas, _counts(pods_each)) - running.started_at
        memory = running.megabytes()
        running.wait_until_idle()
        latencies = []
        for phase, pods in [("Pending", pods_each - 1), ("Running", pods_each)] * 10:
            time.sleep(0.3)
            sent_at = time.perf_counter()
            world.server.set_pod_phase(namespace, changing_pod, phase)
            latencies.append(1000 * (observer.until(1, _counts(pods)) - sent_at))
    report.add(f"elasticquota, {shape}: cold start", start, "s")
    report.add(f"elasticquota, {shape}: memory", memory, "MB")
    report.add(f"elasticquota, {shape}: change to status, p50", statistics.median(latencies), "ms")
    return start
