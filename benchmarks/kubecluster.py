"""Creating KubeClusters beside a bare client and the ReplicaSet controller, and one pod's event."""

import contextlib
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import msgspec

from benchmarks import contenders
from benchmarks.throughput import ROUNDS, library_sender
from benchmarks.world import in_parallel
from kubeshard.kube.cluster import JSON
from kubeshard.settings import INITIAL_CONCURRENCY
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers.controllers.kubecluster.init_container import InitContainer
from kubeshard_workers.controllers.kubecluster.layout import lay_out
from kubeshard_workers.controllers.kubecluster.manifests import (
    cluster_labels,
    services,
)
from kubeshard_workers.controllers.kubecluster.manifests import pods as pods_of
from kubeshard_workers.controllers.kubecluster.options import DEFAULTS
from kubeshard_workers.controllers.kubecluster.slurm import Slurm, random_ports
from kubeshard_workers.controllers.kubecluster.views import KubeCluster
from tests.support.kubeclusters import INIT_IMAGES

NAMESPACE = "hpc"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
CLUSTERS = f"/apis/kubecluster.org/v1alpha1/namespaces/{NAMESPACE}/kubeclusters"
KINDS = {"configmaps": "ConfigMap", "secrets": "Secret", "pods": "Pod", "services": "Service"}
SIZE = 50

_CONTAINER = {"name": "kubenode", "image": "centos", "resources": {"requests": {"cpu": "2"}}}


def _cluster(name, pods):
    template = {"spec": {"containers": [_CONTAINER]}}
    groups = {
        "Controller": {"template": template},
        "Cpu": {"replicas": pods - 1, "template": template},
    }
    return {
        "apiVersion": "kubecluster.org/v1alpha1",
        "kind": "KubeCluster",
        "metadata": {"name": name},
        "spec": {"clusterType": "slurm", "clusterReplicaSpec": groups},
    }


def _seconds_until(world, counts, begin):
    """From `begin` until watches have seen that many new objects of each kind."""
    with contextlib.ExitStack() as stack:
        observers = {name: stack.enter_context(world.watching(f"{CORE}/{name}")) for name in counts}
        started = time.perf_counter()
        begin()
        return max(in_parallel(lambda name: observers[name].count(counts[name]), counts)) - started


def seconds_to_create(world, running, clusters):
    running.wait_until_idle()
    bodies = [_cluster(f"c{n}", SIZE) for n in range(clusters)]
    return _seconds_until(
        world,
        dict.fromkeys(["pods", "services"], clusters * SIZE),
        lambda: in_parallel(lambda body: world.call("POST", CLUSTERS, body), bodies),
    )


def many_clusters(fresh_world, report, clusters):
    pods = clusters * SIZE
    both = {"pods": pods, "services": pods}

    def ours(world):
        with contenders.kubeshard(world, "kubecluster") as running:
            return seconds_to_create(world, running, clusters)

    def bare(world):
        send = library_sender(world, "POST", JSON)
        jobs = [(f"{CORE}/{plural}?fieldValidation=Strict", body) for plural, body in manifests]
        with ThreadPoolExecutor(INITIAL_CONCURRENCY) as pool:
            return _seconds_until(world, both, lambda: pool.map(lambda job: send(*job), jobs))

    def go(world):
        spec = next(msgspec.json.decode(body) for plural, body in manifests if plural == "pods")[
            "spec"
        ]
        with contenders.go(world, "replicaset") as running:
            wait_for(lambda: "Caches are synced" in running.children[0].output(), "its start")
            sets = [_replica_set(f"c{n}", spec) for n in range(clusters)]
            path = f"/apis/apps/v1/namespaces/{NAMESPACE}/replicasets"
            return _seconds_until(
                world,
                {"pods": pods},
                lambda: in_parallel(lambda body: world.call("POST", path, body), sets),
            )

    manifests, seconds = _manifests(clusters), {ours: [], bare: [], go: []}
    for _ in range(ROUNDS):
        for contender, times in seconds.items():
            with fresh_world() as world:
                world.add_namespace(NAMESPACE)
                times.append(contender(world))
    mine, bare_client, replica_sets = map(statistics.median, seconds.values())
    work = f"kubecluster, {clusters} clusters of {SIZE}: pods with their services"
    peer = "the `kubernetes` package's bare pool"
    report.add(work, pods / mine, "/s", peer, pods / bare_client, at_least=0.7)
    report.add(work, pods / mine, "/s", "Go's ReplicaSets, pods alone", pods / replica_sets)


def _manifests(clusters):
    """What the controller sends, made by its own functions."""
    init = INIT_IMAGES["slurm_init_image"], DEFAULTS.slurm_init_tries, DEFAULTS.slurm_init_file
    schema, made = Slurm(InitContainer("slurm", *init, required=False)), []
    for number in range(clusters):
        body = _cluster(f"c{number}", SIZE)
        layout = lay_out(msgspec.convert(body, KubeCluster), {"slurm": schema.head_type})
        ports, named = random_ports(), {"name": layout.name, "labels": cluster_labels(layout)}
        own = [
            ("configmaps", {"metadata": named, "data": schema.files(layout, ports, {})}),
            ("secrets", {"metadata": named, "data": {"munge.key": os.urandom(1024)}}),
        ]
        for group in layout.groups:
            indexes = range(group.replicas)
            own += [("pods", each) for each in pods_of(layout, group, indexes, schema, ports, None)]
            own += [("services", each) for each in services(layout, group, indexes, ports)]
        owner = {"apiVersion": body["apiVersion"], "kind": "KubeCluster", "name": layout.name}
        owner |= {"uid": str(uuid4()), "controller": True, "blockOwnerDeletion": True}
        for plural, each in own:
            metadata = each["metadata"] | {"ownerReferences": [owner]}
            whole = each | {"apiVersion": "v1", "kind": KINDS[plural], "metadata": metadata}
            made.append((plural, msgspec.json.encode(whole)))
    return made


def _replica_set(name, pod_spec):
    template = {"metadata": {"labels": {"set": name}}, "spec": pod_spec}
    spec = {"replicas": SIZE, "selector": {"matchLabels": {"set": name}}, "template": template}
    return {"metadata": {"name": name}, "spec": spec}


def one_large_cluster(world, report, pods):
    world.add_namespace(NAMESPACE)
    with contenders.kubeshard(world, "kubecluster") as running:
        running.wait_until_idle()
        seconds = _seconds_until(
            world,
            {"pods": pods, "services": pods},
            lambda: world.call("POST", CLUSTERS, _cluster("c", pods)),
        )
        running.wait_until_idle()
        files = world.call("GET", f"{CORE}/configmaps/c")
        latencies = []
        with world.watching(CLUSTERS) as observer:
            for index in range(20):
                time.sleep(0.2)
                sent_at = time.perf_counter()
                world.server.set_pod_phase(NAMESPACE, f"c-cpu-{index}", "Running")
                counted = {"active": index + 1}
                seen_at = observer.until(1, lambda s, c=counted: s["replicaStatuses"]["Cpu"] == c)
                latencies.append(1000 * (seen_at - sent_at))
        assert world.call("GET", f"{CORE}/configmaps/c") == files
    work = f"kubecluster, one cluster of {pods:,}"
    report.add(f"{work}: pods with their services", pods / seconds, "/s")
    report.add(f"{work}: pod change to status, p50", statistics.median(latencies), "ms")
