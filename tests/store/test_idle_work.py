"""The chores that run all the time do little when nothing changes, and still miss nothing."""

import json
import threading
import time
from pathlib import Path

import pytest
from rq import Queue

from kubeshard.key import scoped
from kubeshard.kube import fleet
from kubeshard.settings import Settings
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.rq_adapter.worker import ShardWorker
from kubeshard.store.watches.leases import WatchLeases


@pytest.fixture
def store(sandbox):
    (store := Store(sandbox.redis(prepared=False).url, 16)).check(unused=True)
    return store


def commands_during(store, action):
    store.client.config_resetstat()
    action()
    return sum(each["calls"] for each in store.client.info("commandstats").values())


def test_a_producer_renews_thousands_of_watches_with_a_few_commands(store):
    leases = WatchLeases(store)
    watches = {scoped("c", f"v1/Kind{n}"): [scoped("c", f"things/Kind{n}/1")] for n in range(4100)}
    leases.want(watches)
    tokens = leases.renew()
    assert tokens.keys() == watches.keys()
    assert store.client.zcard(store.key(keys.WANTED)) == len(watches)
    assert commands_during(store, leases.renew) < 100
    assert leases.renew() == tokens


def test_clearing_up_after_rq_skips_clean_shards_and_finds_what_the_dead_have_left(store):
    client = store.client
    worker = ShardWorker(client, "w", range(16), {}, bool, bool, threading.Event())
    assert commands_during(store, worker._clear_up) < 25
    client.hset("rq:worker:alive", "state", "idle")
    client.sadd("rq:workers:shard-3", "rq:worker:alive", "rq:worker:dead")
    started = Queue("shard-9", connection=client).started_job_registry
    client.zadd(started.key, {"abandoned:1": time.time() - 1})
    client.hset("rq:job:abandoned", "status", "started")
    worker._clear_up()
    assert client.smembers("rq:workers:shard-3") == {b"rq:worker:alive"}
    assert not client.exists(started.key, "rq:job:abandoned")


def write_kubeconfig(path, server):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
    }
    path.write_text(json.dumps(config))


def test_a_folder_of_clusters_is_read_only_while_it_is_changing(tmp_path, monkeypatch):
    write_kubeconfig(tmp_path / "prod", "https://a.invalid")
    clusters, opened, real_open = fleet.Fleet(Settings(clusters_dir=str(tmp_path))), [], Path.open

    def noting_open(path, *args, **options):
        opened.append(path)
        return real_open(path, *args, **options)

    def is_read_again():
        clusters.rescan()
        opened.clear()
        clusters.rescan()
        return tmp_path / "prod" in opened

    monkeypatch.setattr(Path, "open", noting_open)
    monkeypatch.setattr(fleet, "_COARSEST_FILE_TIME", 3600)
    assert is_read_again()
    monkeypatch.setattr(fleet, "_COARSEST_FILE_TIME", -1)
    assert not is_read_again()
    write_kubeconfig(tmp_path / "prod", "https://other.invalid")
    assert not is_read_again()
    assert clusters["prod"].server() == "https://other.invalid"
    (tmp_path / "unusable").touch()
    assert is_read_again()
