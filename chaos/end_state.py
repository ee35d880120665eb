"""What is still wrong once the faults and the load have stopped."""

import re
import time

from chaos import truth
from chaos.truth import name_of

# Whatever else is in Redis when no object is left is a leak. These do not grow with objects.
_STANDING = re.compile(
    r"kubeshard:2:\{(0|p\d+)\}:(meta|watch_holders|positions|origins|wanted|scopes|clusters|complete"
    r"|produced|listed|warm_shards|state_shapes|views:.*|wake_up:.*|replies_due:.*"
    r"|readers|daemon_subqueues|daemon_holders:.*)"
    r"|kubeshard:2:\{fleet\}:(producers|producer_groups|producer_reports|workers|members"
    r"|workers_heard_at|named|tenures|installation|first:.*|roll_call:.*|limit:.*"
    r"|wake_up:.*|busy_partitions|activity|activity_began)"
    r"|rq:(\{fleet\}:)?(queues|workers.*|worker:.*)"
)
_DAEMON_WRITES_WITHIN = 5


def differences(world, clusters, cloud, zones, workloads, build):
    """`workloads` is what `kubeshard workloads --json` prints. `build` is the last deployed."""
    copies = {truth.origin_of(copy): copy for copy in world.all(clusters[0], "CachedObject")}
    for cluster in clusters:
        wanted_and_found = [
            *_scheduling(world, cluster),
            *_kubeclusters(world, cluster),
            *_nodes(world, cluster, cloud, zones[cluster]),
            *_copies(world, cluster, copies),
            *_daemons(world, cluster, build),
            *(
                (f"widget {name_of(w)}", w["spec"] | {"build": build}, w.get("status"))
                for w in world.all(cluster, "Widget")
            ),
            (
                "pods in workloads",
                len(world.all(cluster, "Pod")),
                sum(row["pods"] for row in workloads if row["cluster"] == cluster),
            ),
        ]
        for what, wanted, found in wanted_and_found:
            if wanted != found:
                yield f"end state: {cluster} {what} should be {wanted}, and is {found}"


def leftovers(redis_keys):
    return [f"left over in Redis: {key!r}" for key in redis_keys if not _STANDING.fullmatch(key)]


def _scheduling(world, cluster):
    for group in world.all(cluster, "PodGroup"):
        if (status := group.get("status", {})).get("phase") not in truth.FINAL:
            wanted = truth.status_of(world.counts(cluster, name_of(group)), group)
            yield f"group {name_of(group)}", wanted, status
    running = [pod for pod in world.all(cluster, "Pod") if pod["status"]["phase"] == "Running"]
    requests = (pod["spec"]["containers"][0]["resources"].get("requests", {}) for pod in running)
    used = {"cpu": str(sum(int(each.get("cpu", 0)) for each in requests))}
    yield "quota", {"used": used}, world.get(cluster, "ElasticQuota", "quota").get("status")


def _daemons(world, cluster, build):
    """Each widget's daemon still writes, runs the last build, and has seen the last edit."""
    for widget in world.all(cluster, "Widget"):
        ledger = world.get(cluster, "ConfigMap", f"{name_of(widget)}-daemon-ledger") or {}
        data = ledger.get("data", {})
        is_alive = time.time() - float(data.get("at", 0)) < _DAEMON_WRITES_WITHIN
        wanted = True, str(build), str(widget["spec"].get("value"))
        found = is_alive, data.get("build"), data.get("value")
        yield f"daemon of {name_of(widget)}", wanted, found


def _kubeclusters(world, cluster):
    for kubecluster in world.all(cluster, "KubeCluster"):
        pods = [
            pod for pod in world.all(cluster, "Pod") if truth.owner_of(pod) == name_of(kubecluster)
        ]
        found = {name_of(pod): pod["status"]["phase"] for pod in pods}
        yield (
            f"pods of {name_of(kubecluster)}",
            dict.fromkeys(truth.wanted_pods(kubecluster), "Pending"),
            found,
        )


def _nodes(world, cluster, cloud, zone):
    yield "record set", sorted(world.addresses(cluster)), cloud.records(zone, "set")
    pool = world.get(cluster, "FloatingIPPool", "pool")
    ips = pool["spec"]["ips"]
    yield "number of addresses", pool["spec"].get("desiredIPs", 2), len(ips)
    enabled = {
        int(n["spec"]["providerID"].rpartition("/")[2]): name_of(n) for n in world.enabled(cluster)
    }
    held = {ip: enabled[cloud.holders[ip]] for ip in ips if cloud.holders[ip] in enabled}
    yield "addresses on enabled nodes", min(len(ips), len(enabled)), len(held)
    yield "pool's records", sorted(held), cloud.records(zone, "pool")
    states = pool.get("status", {}).get("ips", {}).items()
    yield (
        "pool's status",
        held,
        {ip: s.get("nodeName") for ip, s in states if s["state"] == "active"},
    )
    annotated = {
        ip: name_of(node)
        for node in world.all(cluster, "Node")
        for ip in node["metadata"].get("annotations", {}).values()
    }
    yield "annotations", held, annotated


def _copies(world, cluster, copies):
    wanted = {
        name_of(source): source.get("data")
        for source in world.all(cluster, "ConfigMap")
        if world.is_published(cluster, name_of(source))
    }
    found = {
        name: c["spec"]["object"].get("data")
        for (home, name), c in copies.items()
        if home == cluster
    }
    yield "copies", wanted, found
    status = world.get(cluster, "ClusterCachedResource", "shared").get("status", {})
    yield "counts", dict.fromkeys(("local", "cache"), len(wanted)), status.get("resourceCounts")
    yield (
        "failed conditions",
        [],
        [c for c in status.get("conditions", ()) if c["status"] != "True"],
    )
