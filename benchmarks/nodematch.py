"""From a node going unready to the assign call, and what noise costs."""

import queue
import random
import statistics
import time
from datetime import UTC, datetime

from benchmarks import contenders, released
from benchmarks.world import in_parallel, pod
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.cloud import Cloud
from tests.support.redis_keys import PREFIX

NAMESPACE = "edge"
POOLS = f"/apis/flipop.digitalocean.com/v1alpha1/namespaces/{NAMESPACE}/floatingippools"
NODES_EACH, PODS_EACH, IPS_EACH = 50, 4, 2
JUDGED_FROM_POOLS = 100


def _ready(status="True"):
    beat = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"conditions": [{"type": "Ready", "status": status, "lastHeartbeatTime": beat}]}


def _add_node(world, number):
    pool, address = number // NODES_EACH, f"100.64.{number >> 8}.{number & 255}"
    labels = {"pool": f"p{pool}", **{f"example.com/label-{n}": f"value-{n}" for n in range(12)}}
    node = {
        "metadata": {"name": f"n{number}", "labels": labels},
        "spec": {"providerID": f"digitalocean://{number + 1}"},
        "status": _ready() | {"addresses": [{"type": "ExternalIP", "address": address}]},
    }
    world.call("POST", "/api/v1/nodes", node)
    for index in range(PODS_EACH):
        body = pod(f"n{number}-{index}", "none")
        body["metadata"]["labels"]["app"] = "worker" if index else f"ingress-{pool}"
        body["spec"]["nodeName"] = f"n{number}"
        world.add_pod(NAMESPACE, body)
        _set_pod(world, body["metadata"]["name"], "True")


def _set_pod(world, name, ready):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]}
    world.call("PATCH", f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/status", {"status": status})


def _add_pool(world, cloud, name, match):
    ips = [cloud.new_ip() for _ in range(IPS_EACH)]
    target = {"zone": "example.com", "recordName": name}
    spec = {"provider": "digitalocean", "ips": ips, "match": match, "dnsRecordSet": target}
    head = {"apiVersion": "flipop.digitalocean.com/v1alpha1", "kind": "FloatingIPPool"}
    world.call("POST", POOLS, head | {"metadata": {"name": name}, "spec": spec})
    return ips


def _add_pools(world, cloud, pools):
    cloud.zones["example.com"] = {}
    matches = [{"nodeLabel": f"pool=p{n}", "podLabel": f"app=ingress-{n}"} for n in range(pools)]
    return [ip for n, match in enumerate(matches) for ip in _add_pool(world, cloud, f"p{n}", match)]


def _cold_start(running, cloud, ips):
    wait_for(lambda: len(cloud.zones["example.com"]) == len(ips), "every record", 600)
    return time.perf_counter() - running.started_at


def _cold_start_of_release(world, pools):
    """It has a cloud of its own, and leaves the cluster as it has found it."""
    with Cloud() as cloud:
        world.sandbox.variables = cloud.environment
        ips = _add_pools(world, cloud, pools)
        with released.code(world.sandbox), contenders.kubeshard(world, "floatingippool") as running:
            seconds = _cold_start(running, cloud, ips)
        for machine in filter(None, cloud.holders.values()):
            unmarked = {"metadata": {"annotations": None}}
            world.call("PATCH", f"/api/v1/nodes/n{machine - 1}", unmarked)
    world.call("DELETE", POOLS)
    return seconds


def failover(world, report, pools):
    count = pools * NODES_EACH
    world.add_namespace(NAMESPACE)
    in_parallel(lambda number: _add_node(world, number), range(count))
    size = f"{count:,} nodes, {count * PODS_EACH:,} pods"
    before = _cold_start_of_release(world, pools)
    with Cloud() as cloud:
        world.sandbox.variables = cloud.environment
        ips = _add_pools(world, cloud, pools)
        with contenders.kubeshard(world, "floatingippool") as running:
            seconds = _cold_start(running, cloud, ips)
            work = f"floatingippool, {size}, {pools} pools"
            # With few pools, most of the time goes into starting the processes.
            target = 0.1 if pools >= JUDGED_FROM_POOLS else None
            report.add(f"{work}: cold start", seconds, "s", "released", before, at_most=target)
            report.add_growth("floatingippool's pools", pools, seconds)
            report.add(f"{work}: memory", running.megabytes(), "MB")
            _count_passes(world, report, running, count)
            times = _time_failovers(world, cloud, random.Random(1).sample(ips, len(ips)), 0.05)
            report.add(f"{work}: unready to assign call, p50", statistics.median(times), "ms")
            report.add("The same, p99", statistics.quantiles(times, n=100)[-1], "ms", at_most=250)

            world.call("DELETE", POOLS)
            cloud.holders.clear()
            ips = _add_pool(world, cloud, "all", {"podNamespace": NAMESPACE})
            wait_for(lambda: len(cloud.records("example.com", "all")) == IPS_EACH, "the pool", 120)
            times = _time_failovers(world, cloud, ips * 5, 2)
            work = f"floatingippool, one pool that selects all {size}: unready to assign call, p50"
            report.add(work, statistics.median(times), "ms")
        world.call("DELETE", POOLS)
        _time_record_set(world, report, cloud)


def _time_record_set(world, report, cloud):
    cloud.page_size, records = 200, cloud.zones.setdefault("nodes.example.com", {})
    nodes = [
        node for node in world.call("GET", "/api/v1/nodes")["items"] if "False" not in str(node)
    ]
    spec = {"dnsRecordSet": {"zone": "nodes.example.com", "recordName": "all"}, "match": {}}
    for node in nodes:  # all but the first are right already
        cloud.add_record("nodes.example.com", "all", node["status"]["addresses"][0]["address"])
    records.pop(min(records))
    head = {"apiVersion": "flipop.digitalocean.com/v1alpha1", "kind": "NodeDNSRecordSet"}
    path = POOLS.replace("floatingippools", "nodednsrecordsets")
    world.call("POST", path, head | {"metadata": {"name": "all"}, "spec": spec})
    with contenders.kubeshard(world, "nodednsrecordset") as running:
        wait_for(lambda: len(records) == len(nodes), "the missing record", 120)
        work = f"nodednsrecordset, one set of {len(nodes):,} nodes"
        report.add(f"{work}: cold start", time.perf_counter() - running.started_at, "s")
        times = []
        for left, node in zip(range(len(nodes) - 1, 0, -1), nodes[:5], strict=False):
            time.sleep(2)
            started = time.perf_counter()
            world.call(
                "PATCH",
                f"/api/v1/nodes/{node['metadata']['name']}/status",
                {"status": _ready("False")},
            )
            wait_for(lambda left=left: len(records) == left, "the removal")
            times.append(1000 * (time.perf_counter() - started))
        report.add("The same: unready to record deleted, p50", statistics.median(times), "ms")


def _count_passes(world, report, running, count):
    def passes(cause):
        running.wait_until_idle()
        before = running.metric("controller_runtime_reconcile_total")
        cause()
        running.wait_until_idle()
        return running.metric("controller_runtime_reconcile_total") - before

    def heartbeat(number):
        world.call("PATCH", f"/api/v1/nodes/n{number}/status", {"status": _ready()})

    def flip(index):
        _set_pod(world, f"n{NODES_EACH - 1}-{index}", "False")

    running.wait_until_idle()
    running.redis.client.delete(f"{PREFIX}timers")  # so that no resync is counted
    beats = passes(lambda: in_parallel(heartbeat, range(count)))
    report.add(f"Passes after {count:,} node heartbeats", beats, "", at_most=0)
    report.add(
        "Passes after a pod that no pool selects fails", passes(lambda: flip(1)), "", at_most=0
    )
    report.add(
        "Passes after a pod of one pool fails: its own, and one for its status",
        passes(lambda: flip(0)),
        "",
        at_most=2,
    )


def _time_failovers(world, cloud, ips, pause):
    calls = queue.SimpleQueue()
    cloud.before = lambda method, path: path.endswith("/actions") and calls.put(time.perf_counter())
    times = []
    for ip in ips:
        time.sleep(pause)
        started = time.perf_counter()
        world.call(
            "PATCH", f"/api/v1/nodes/n{cloud.holders[ip] - 1}/status", {"status": _ready("False")}
        )
        times.append(1000 * (calls.get(timeout=30) - started))
    return times
