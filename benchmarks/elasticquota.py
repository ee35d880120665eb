"""ElasticQuota with many pods in one namespace, and with many namespaces."""

import statistics
import time

from benchmarks import contenders
from benchmarks.podgroup import GROUP_SIZE, NAMESPACE
from benchmarks.world import SCHEDULING, in_parallel, pod
from kubeshard import Quantity

QUOTAS = f"{SCHEDULING}/elasticquotas"
SPEC = {"max": {"cpu": "1M", "memory": "1Pi"}}
PER_NAMESPACE = 10


def one_namespace(world, report, groups):
    world.add("ElasticQuota", NAMESPACE, "quota", SPEC)
    pods = groups * GROUP_SIZE
    _measure(world, report, f"{pods:,} pods in one namespace", 1, pods, NAMESPACE, "g0-0")


def many_namespaces(world, report, count):
    def fill(number):
        namespace = f"team-{number}"
        world.add_namespace(namespace)
        world.add("ElasticQuota", namespace, "quota", SPEC)
        for index in range(PER_NAMESPACE):
            world.add_pod(namespace, pod(f"p{index}", "", index), "Running")

    in_parallel(fill, range(count))
    shape = f"{count:,} namespaces of {PER_NAMESPACE} pods"
    _measure(world, report, shape, count, PER_NAMESPACE, "team-0", "p0")


def _measure(world, report, shape, quotas, pods_each, namespace, changing_pod):
    def counts(pods):
        memory = str(Quantity.parse("128Mi") * pods)
        return lambda status: status.get("used", {}).get("memory") == memory

    with world.watching(QUOTAS) as observer, contenders.kubeshard(world, "elasticquota") as running:
        start = observer.until(quotas, counts(pods_each)) - running.started_at
        memory = running.megabytes()
        running.wait_until_idle()
        latencies = []
        for phase, pods in [("Pending", pods_each - 1), ("Running", pods_each)] * 10:
            time.sleep(0.3)
            sent_at = time.perf_counter()
            world.server.set_pod_phase(namespace, changing_pod, phase)
            latencies.append(1000 * (observer.until(1, counts(pods)) - sent_at))
    report.add(f"elasticquota, {shape}: cold start", start, "s")
    report.add(f"elasticquota, {shape}: memory", memory, "MB")
    report.add(f"elasticquota, {shape}: change to status, p50", statistics.median(latencies), "ms")
