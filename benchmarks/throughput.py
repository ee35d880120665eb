"""Status writes in bulk beside bare clients, and no-op reconciles beside an RQ job per key."""

import signal
import statistics
import threading
import time
from functools import partial
from pathlib import Path

import msgspec
from kubernetes import client, config

from benchmarks import contenders
from benchmarks.peers import rq_per_key
from benchmarks.podgroup import GROUP_SIZE, NAMESPACE
from benchmarks.world import SCHEDULING, in_parallel
from kubeshard import Key
from kubeshard.kube.cluster import MERGE_PATCH
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard.settings import INITIAL_CONCURRENCY, Settings
from kubeshard.store.connection import Store
from kubeshard.store.workqueue.backlog import backlog
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.redis_keys import PREFIX

ROUNDS = 3


def status_writes(world, report, count):
    mine, pool, raw = status_write_rates(world, count, world.server.kubeconfig, INITIAL_CONCURRENCY)
    work = f"Status writes in bulk, {count:,} groups"
    report.add(work, mine, "/s", "the `kubernetes` package's bare pool", pool, at_least=0.7)
    report.add(work, mine, "/s", "kubeshard's own bare client", raw)


def status_write_rates(world, count, kubeconfig, threads):
    """Of a worker, and of the `kubernetes` package's pool and our own client on `threads`."""
    world.add_namespace("bulk")
    in_parallel(lambda n: world.add("PodGroup", "bulk", f"g{n}", {"minMember": 1}), range(count))
    collection = f"{SCHEDULING}/namespaces/bulk/podgroups"
    paths = [f"{collection}/g{n}/status" for n in range(count)]
    body = {"status": {"phase": "Pending"}}

    def rate(observer):
        finished = observer.until(count, lambda status: status.get("phase") == "Pending")
        return count / (finished - observer.first_seen_at)

    def bare(send):
        world.clear_statuses("podgroups")
        with world.watching(collection) as observer:
            sender = threading.Thread(target=in_parallel, args=(send, paths, threads))
            sender.start()
            figure = rate(observer)
            sender.join()
        return figure

    def ours():
        world.clear_statuses("podgroups")
        with (
            world.watching(collection) as observer,
            contenders.kubeshard(world, roles=["producer"], kubeconfig=kubeconfig) as running,
        ):
            store = Store(running.redis.url, Settings.shard_count)
            wait_for(lambda: backlog(store).total() == count, "the listing")
            worker = running.launch("worker")
            figure = rate(observer)
            worker.kill()
        return figure

    [cluster] = find_clusters(str(kubeconfig)).values()

    def raw_send(path):
        cluster.request("PATCH", path, body, content_type=MERGE_PATCH)

    library_send = library_sender(world, "PATCH", MERGE_PATCH, kubeconfig, threads)
    pool_send = partial(library_send, body=msgspec.json.encode(body))
    rounds = [(ours(), bare(pool_send), bare(raw_send)) for _ in range(ROUNDS)]
    return map(statistics.median, zip(*rounds, strict=True))


def library_sender(world, method, content_type, kubeconfig=None, threads=INITIAL_CONCURRENCY):
    loaded = client.Configuration()
    config.load_kube_config(str(kubeconfig or world.server.kubeconfig), client_configuration=loaded)
    loaded.connection_pool_maxsize = threads
    pool = client.ApiClient(loaded).rest_client.pool_manager.connection_from_url(loaded.host)
    headers = {"Authorization": loaded.api_key["BearerToken"], "Content-Type": content_type}

    def send(path, body):
        assert pool.urlopen(method, path, body, headers).status < 300

    return send


def no_op(world, report, groups):
    controller = str(Path(__file__).with_name("noop_controller.py"))
    keys = [
        Key(world.server.name, "noop", f"{NAMESPACE}/g{group}-{index}")
        for group in range(groups)
        for index in range(GROUP_SIZE)
    ]
    rates = []
    with contenders.kubeshard(world, controller) as running:
        store, worker = Store(running.redis.url, Settings.shard_count), running.children[1].process

        def finished():
            return not (store.client.exists(f"{PREFIX}leases") or backlog(store).total())

        wait_for(lambda: store.client.exists(f"{PREFIX}complete"), "the listing", 120)
        for _ in range(ROUNDS):
            running.wait_until_idle()
            worker.send_signal(signal.SIGSTOP)  # so that no key is run while the rest are enqueued
            for start in range(0, len(keys), 500):
                enqueue(store, keys[start : start + 500])
            started = time.perf_counter()
            worker.send_signal(signal.SIGCONT)
            while not finished():
                time.sleep(0.005)
            rates.append(len(keys) / (time.perf_counter() - started))
        peer = rq_per_key.keys_per_second(running.redis.url, 2000)
    work = "No-op reconciles, one worker"
    report.add(work, statistics.median(rates), "/s", "an RQ job per key", peer, at_least=25)
