"""Listings from the API server's watch cache, on a server whose cache can be made to lag."""

import json
import time

import pytest

from kubeshard.api.resource import decode_head
from kubeshard.kube.cluster import JSON, PAGE_SIZE
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard.runtime.loading import crds_of
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_producer.listing import Listing
from tests.support.etcd_proxy import EtcdProxy
from tests.support.installation import logged
from tests.support.objects import WIDGET_CRD, becomes
from tests.support.redis_keys import PREFIX
from tests.support.servers import Audit, audited_server

FROM_CACHE = r"NotOlderThan&limit=\d+ "

OWNER = """
from kubeshard import Controller, Resource

class Widget(Resource, api="test.kubeshard.dev/v1"): ...
class Pod(Resource, api="v1"): ...

widgets = Controller("owner", Widget, owns=[Pod])

@widgets.reconcile
def own_a_pod(widget, ctx):
    ctx.log.info("pass", of=widget.metadata.name, pods=len(ctx.related(Pod)))
    spec = {"containers": [{"name": "main", "image": "none"}]}
    if not ctx.related(Pod):
        ctx.create(Pod, {"metadata": {"name": widget.metadata.name}, "spec": spec})
"""


@pytest.fixture(scope="module")
def cluster():
    """In place of the shared server."""
    with Sandbox() as sandbox, EtcdProxy(sandbox.etcd) as etcd:
        sandbox.etcd.url = etcd.url
        server = audited_server(sandbox, "lagging")
        server.install_crds(crds_of(["podgroup"]) + "---\n" + WIDGET_CRD)
        server.lagging = etcd.lagging
        yield server


def listed(ns, seen, *, written=False, through=None):
    """The names of the namespace's ConfigMaps."""
    config = ns.server.folder / "limited"
    config.write_text(json.dumps(ns.server.config(LIMITED, through.port if through else 0)))
    cluster = find_clusters(str(config))[ns.server.name]
    kind = cluster.discovery.find("v1", "ConfigMap")
    listing = Listing(cluster, kind, ns.name, {}, JSON, seen=seen, written=written)
    return [decode_head(raw).metadata.name for batch in listing for raw in batch]


def in_cache(ns, plural):
    items = ns.server.call("GET", f"{ns.path(plural)}?resourceVersion=0")["items"]
    return [each["metadata"]["name"] for each in items]


def cached(ns, *names):
    """Creates ConfigMaps, and returns their last version once the cache has them."""
    made = [ns.create("configmaps", name) for name in names]
    becomes(lambda: in_cache(ns, "configmaps"), sorted(names))
    return made[-1]["metadata"]["resourceVersion"]


def test_a_cache_that_has_all_that_was_seen_is_listed_in_pages(ns):
    names = [f"c{number:03}" for number in range(PAGE_SIZE + 1)]
    seen = cached(ns, *names)
    audit = Audit(ns.server)
    with ns.server.lagging():
        ns.create("configmaps", "only-in-etcd")
        assert listed(ns, seen) == names
    becomes(lambda: len(audit.listings(resource="configmaps")), 2)


@pytest.mark.parametrize("known", ["the deletion", "nothing", "no number", "a later etcd"])
def test_a_lagging_cache_brings_no_deleted_object_back_and_delays_nothing(ns, known):
    cached(ns, "deleted", "stays")
    with ns.server.lagging():
        ns.delete("configmaps", "deleted")
        now = ns.server.call("GET", ns.path("configmaps"))["metadata"]["resourceVersion"]
        seen = {"the deletion": now, "nothing": "", "no number": "a1", "a later etcd": f"{now}0"}
        began = time.monotonic()
        assert listed(ns, seen[known]) == ["stays"]
        assert time.monotonic() - began < 3, "the server has waited for its cache"
        assert in_cache(ns, "configmaps") == ["deleted", "stays"]


@pytest.mark.parametrize(
    ("request_line", "status", "body"),
    [
        pytest.param("NotOlderThan", 400, None, id="refuses the parameter"),
        pytest.param("NotOlderThan", 500, None, id="fails on it"),
        pytest.param(FROM_CACHE, 504, None, id="another server lags"),
        pytest.param(FROM_CACHE, 200, b'{"metadata": {"resourceVersion": "1"}}', id="ignores it"),
        pytest.param(FROM_CACHE, 200, b" " * (17 << 20), id="ignores the limit"),
    ],
)
def test_a_server_that_cannot_list_from_a_version_is_listed_without_one(
    ns, proxy, request_line, status, body
):
    seen = cached(ns, "a", "b")
    proxy.fail(request_line, status, body)
    assert listed(ns, seen, through=proxy) == ["a", "b"]
    assert proxy.failed


def test_a_listing_from_the_cache_starts_over_if_its_second_page_is_refused(ns, proxy):
    """Servers before 1.34 take that page from etcd, which may have compacted the version away."""
    seen = cached(ns, "a")
    first_page = {"metadata": {"resourceVersion": seen, "continue": "lost"}, "items": []}
    proxy.fail(FROM_CACHE, 200, json.dumps(first_page).encode())
    assert listed(ns, seen, through=proxy) == ["a"]


def test_a_cache_that_is_ahead_of_a_restored_etcd_is_not_listed(ns, proxy):
    seen = cached(ns, "a")
    proxy.fail(r"name%3Dkubeshard ", 200, b'{"metadata": {"resourceVersion": "2"}}')
    with ns.server.lagging():
        ns.delete("configmaps", "a")
        assert listed(ns, seen, through=proxy) == []


def list_again(site, producer, controllers, *, flush=False):
    site.stop(producer)
    if flush:
        site.client.flushall()
        site.store.check(unused=True)
    else:
        site.client.delete(f"{PREFIX}complete")
    return site.launch("producer", controllers)


def test_a_deleted_pod_stays_deleted_through_a_new_listing_and_a_flush(site, ns):
    ns.group("g", 1)
    ns.members("g", "Running", "Running")
    producer, _ = site.start_all("podgroup")
    ns.expect_group("g", "Running", running=2)
    with ns.server.lagging():
        ns.delete("pods", "g-1")
        for flush in (True, False):
            producer = list_again(site, producer, "podgroup", flush=flush)
            ns.expect_group("g", "Running", running=1)
            assert b"/g-0" in site.dump()
            assert b"/g-1" not in site.dump()
        assert in_cache(ns, "pods") == ["g-0", "g-1"]


def test_a_listing_shows_a_key_the_write_that_the_cache_lacks(site, ns, tmp_path):
    def pods_seen():
        return [each["pods"] for each in logged(worker, "^pass$") if each["of"] == "late"]

    (controller := tmp_path / "owner.py").write_text(OWNER)
    producer, worker = site.start_all(controller)
    ns.widget("early")  # its pod brings the cache of pods up to the checkpoint
    wait_for(lambda: any(each["pods"] for each in logged(worker, "^pass$")), "the first pod")
    with ns.server.lagging():
        ns.widget("late")
        producer = list_again(site, producer, controller)
        wait_for(lambda: len(ns.items("pods")) == 2, "the second pod")
        list_again(site, producer, controller)
        wait_for(lambda: len(pods_seen()) > 1, "another pass")
        assert pods_seen()[:2] == [0, 1]
        assert in_cache(ns, "pods") == ["early"]
