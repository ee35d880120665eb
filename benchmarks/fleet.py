"""Replication beside a bare client, isolation between clusters, and what idle clusters cost."""

import json
import signal
import statistics
import threading
import time
from functools import partial

import msgspec
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import contenders
from benchmarks.throughput import ROUNDS, library_sender
from benchmarks.world import SCHEDULING, World, in_parallel, pod
from kubeshard.kube.cluster import JSON
from kubeshard.settings import INITIAL_CONCURRENCY, Settings
from kubeshard.store.connection import Store
from kubeshard.store.fleet.reports import FOLLOWING
from kubeshard.store.inspection.overview import overview
from kubeshard.store.workqueue.backlog import backlog
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers.controllers.replication.names import hub_namespace
from tests.support.hub import COPIES, Publication
from tests.support.installation import metric

NAMESPACE = "shop"
MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
_SERVER_SIZE = 350e6


def serving(*worlds):
    folder = worlds[0].sandbox.folder / "clusters"
    folder.mkdir(exist_ok=True)
    for world in worlds:
        (folder / world.server.name).write_text(json.dumps(world.server.config()))
    return {"clusters_dir": folder, "hub": worlds[0].server.name, "publish": "configmaps"}


def add_map(world, number):
    data = {f"setting-{index}": f"value {number} of {index} " * 4 for index in range(10)}
    world.call(
        "POST",
        MAPS,
        {"metadata": {"name": f"c{number}", "labels": {"shared": "yes"}}, "data": data},
    )


def publish(world):
    return Publication(
        world.server, "shared", "configmaps", labelSelector={"matchLabels": {"shared": "yes"}}
    )


def replication(hub, report, count):
    everything, ours, bare = f"{COPIES}/cachedobjects", [], []
    send = library_sender(hub, "POST", JSON)
    for round_number in range(ROUNDS):
        source = World(hub.sandbox, f"source-{round_number}")
        source.add_namespace(NAMESPACE)
        in_parallel(lambda number, source=source: add_map(source, number), range(count))
        with contenders.kubeshard(hub, "replication", **serving(hub, source)) as running:
            running.wait_until_idle()
            with hub.watching(everything) as observer:
                started = time.perf_counter()
                publication = publish(source)
                ours.append(count / (observer.count(count) - started))
            publication.expect_ready(count)
            if round_number == 0:
                _time_changes(hub, source, report, running)
                _restart(hub, report, running, count)
        source.server.stop()
        (hub.sandbox.folder / "clusters" / source.server.name).unlink()

        hub.add_namespace(namespace := f"bare-{round_number}")
        bodies = []
        for copy in hub.call(
            "GET", f"{COPIES}/namespaces/{hub_namespace(source.server.name)}/cachedobjects"
        )["items"]:
            metadata = {part: copy["metadata"][part] for part in ("name", "labels", "annotations")}
            bodies.append(msgspec.json.encode(copy | {"metadata": metadata}))
        path = f"{COPIES}/namespaces/{namespace}/cachedobjects"
        with hub.watching(everything) as observer:
            arguments = (lambda body, path=path: send(path, body), bodies, INITIAL_CONCURRENCY)
            started = time.perf_counter()
            (sender := threading.Thread(target=in_parallel, args=arguments)).start()
            bare.append(count / (observer.count(count) - started))
            sender.join()
    mine, theirs = statistics.median(ours), statistics.median(bare)
    work = f"replication, first copy of {count:,} objects"
    report.add(work, mine, "/s", "the `kubernetes` package's bare pool", theirs, at_least=0.7)


def _time_changes(hub, source, report, running, samples=300):
    running.wait_until_idle()
    times = []
    with hub.watching(f"{COPIES}/cachedobjects") as observer:
        for index in range(samples):
            time.sleep(0.03)
            started = time.perf_counter()
            source.call("PATCH", f"{MAPS}/c{index % 100}", {"data": {"n": str(index)}})
            times.append(1000 * (observer.count(1) - started))
    report.add("replication, change to copy, p50", statistics.median(times), "ms")
    report.add("The same, p99", statistics.quantiles(times, n=100)[-1], "ms", at_most=100)


def _writes_of(world, resource):
    """As the API server itself has counted them."""
    page = world.server.cluster.request("GET", "/metrics").decode()
    return sum(
        sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == "apiserver_request_total"
        and sample.labels["resource"] == resource
        and sample.labels["verb"] not in ("GET", "LIST", "WATCH")
    )


def _restart(hub, report, running, count):
    copies_written = _writes_of(hub, "cachedobjects")
    assert copies_written >= count
    for child in running.children[:2]:
        child.kill()
    running.redis.client.flushall()
    running.children[:2] = _, worker = [running.launch(role) for role in ("producer", "worker")]
    passes = "controller_runtime_reconcile_total"
    wait_for(
        lambda: metric(worker, passes, controller="replication-copy") >= count, "every key", 120
    )
    store = Store(running.redis.url, Settings.shard_count)
    wait_for(lambda: not backlog(store).total(), "the sweep", 120)
    writes = sum(
        metric(worker, "rest_client_requests_total", cluster=hub.server.name, method=method)
        for method in ("POST", "PUT", "PATCH", "DELETE")
    )
    report.add("Writes to the hub after a restart with Redis flushed", writes, "", at_most=0)
    rewritten = _writes_of(hub, "cachedobjects") - copies_written
    report.add("The same: writes of copies", rewritten, "", at_most=0)


def isolation(calm, report, count, samples=200):
    stuck, flooded = (World(calm.sandbox, name) for name in ("stuck", "flooded"))
    for world, groups in ((calm, samples), (stuck, 500), (flooded, count)):
        world.add_namespace(NAMESPACE)
        in_parallel(
            lambda n, w=world: w.add("PodGroup", NAMESPACE, f"g{n}", {"minMember": 1}),
            range(groups),
        )
    with contenders.kubeshard(calm, roles=["producer"], **serving(calm, stuck, flooded)) as running:
        store = Store(running.redis.url, Settings.shard_count)
        wait_for(lambda: backlog(store).total() == samples + 500 + count, "the listings", 120)
        stuck.server.child.process.send_signal(signal.SIGSTOP)
        times = []
        with calm.watching(f"{SCHEDULING}/podgroups") as observer:
            running.children.append(running.launch("worker"))
            observer.until(1, lambda status: status.get("phase") == "Pending")
            for index in range(samples):
                started = time.perf_counter()
                calm.add_pod(NAMESPACE, pod(f"g{index}", f"g{index}"))
                seen_at = observer.until(1, lambda status: status.get("phase") == "Scheduling")
                if not backlog(store)["flooded", "podgroup"]:
                    break
                times.append(1000 * (seen_at - started))
    work = f"Pod to status beside a frozen cluster and a backlog of {count:,}, p99 of {len(times)}"
    report.add(work, statistics.quantiles(times, n=100, method="inclusive")[-1], "ms", at_most=1000)


def _follows_all(store, clusters):
    watches = overview(store).watches
    publishing = sum("ConfigMap" in each.watch for each in watches)
    return publishing >= clusters and all(each.state == FOLLOWING for each in watches)


def idle(hub, report, sizes):
    """Each cluster has a published ConfigMap, under three controllers."""
    worlds, figures = [hub], []
    for size in sizes:
        while len(worlds) < size and psutil.virtual_memory().available > 4 * _SERVER_SIZE:
            worlds.append(
                World(
                    hub.sandbox, f"idle-{len(worlds)}", ["podgroup", "elasticquota", "replication"]
                )
            )
        for world in worlds[figures[-1][0] if figures else 0 :]:
            world.add_namespace(NAMESPACE)
            add_map(world, 0)
            publish(world)
        with contenders.kubeshard(
            hub, "podgroup,elasticquota,replication", **serving(*worlds)
        ) as running:
            store = Store(running.redis.url, Settings.shard_count)
            wait_for(partial(_follows_all, store, len(worlds)), "the listings", 180)
            time.sleep(10)
            before = running.cpu_seconds()
            time.sleep(60)
            share = 100 * (running.cpu_seconds() - before) / 60
            figures.append((len(worlds), running.megabytes_each()))
            report.add(f"Idle CPU, {len(worlds)} real clusters", share, "% of a core", at_most=10)
            report.add(f"Idle memory, {len(worlds)} real clusters", running.megabytes(), "MB")
    (few, before), (many, after) = figures
    for role, small, large in zip(("producer", "worker", "Redis"), before, after, strict=True):
        report.add(
            f"Memory for each further cluster: {role}",
            (large - small) / (many - few),
            "MB",
            at_most=2,
        )
