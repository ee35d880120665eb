"""An installation knows its own entry in the roll call again, and takes no other's for it."""

import json
import threading
from contextlib import contextmanager

import pytest

from kubeshard.log import RecurringErrors
from kubeshard.manifests.permissions import ROLL_CALL_PATH
from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard.store.fleet.installation import is_first
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers import roll_call
from tests.support.objects import becomes
from tests.support.widget_controller import widgets

NAME = "roll call"


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    for pause in ("_TICK", "_WHEN_ALONE", "_WITH_OTHERS"):
        monkeypatch.setattr(roll_call, pause, 0.05)


@contextmanager
def worker(site, url=None, address=None):
    store = Store(url or site.redis_server.url, Settings.shard_count)
    store.address = address or store.address
    clusters, stopping = {"main": site.server.cluster}, threading.Event()
    calling = roll_call.RollCall(store, [widgets], lambda: clusters, RecurringErrors())
    before = set(threading.enumerate())
    (thread := threading.Thread(target=calling.run, args=[stopping])).start()
    try:
        yield store
    finally:
        stopping.set()
        thread.join()
        if url is None:
            becomes(lambda: [t for t in {*threading.enumerate()} - before if t.name == NAME], [])


def lease(site):
    return site.server.call("GET", ROLL_CALL_PATH)["metadata"]


def entries(site):
    return json.loads(lease(site)["annotations"]["kubeshard.dev/installations"])["widget"]


def heads_the_list(site, store):
    wait_for(lambda: is_first(store, site.server.cluster.name, "widget"), "the roll call", 10)


def test_losing_the_data_and_all_workers_at_once_writes_nothing(site):
    with worker(site) as store:
        heads_the_list(site, store)
    before, [entry] = lease(site), entries(site)
    site.client.flushall()
    with worker(site) as store:
        heads_the_list(site, store)
        assert lease(site) == before

        # It has its id back as well, and so keeps its place through a restart of Redis.
        site.redis_server.stop()
        site.redis_server.start()
        wait_for(lambda: entries(site) != [entry], "the new server to be noted")
        assert [each["installation"] for each in entries(site)] == [entry["installation"]]
    before = lease(site)
    site.client.flushall()
    with worker(site) as store:
        heads_the_list(site, store)
        assert lease(site) == before


@pytest.mark.parametrize("shared", ["address", "server"])
def test_another_redis_of_the_same_address_or_another_database_is_another_installation(
    site, shared
):
    url = site.redis().url if shared == "address" else site.redis_server.url[:-1] + "1"
    with worker(site) as first:
        heads_the_list(site, first)
        with worker(site, url, first.address if shared == "address" else None) as later:
            becomes(lambda: len(entries(site)), 2)
            beat = entries(site)[1]["beat"]
            wait_for(lambda: entries(site)[1]["beat"] != beat, "its next beat")
            assert not is_first(later, site.server.cluster.name, "widget")
