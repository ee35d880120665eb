"""What lookups cost the API server, when Redis stands before it."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubeshard.kube.kubeconfig import find_clusters
from kubeshard.owners import OwnerLookupFailed, OwnerNotFound, Owners
from kubeshard.owners.cached import CachedReader
from kubeshard.owners.reply_cache import ReplyCache
from kubeshard.settings import Settings
from kubeshard.store.owners.cache import OwnerCache
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import logged, metric
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX
from tests.support.servers import Audit

EACH_POD = """
from kubeshard import Controller, Resource
from kubeshard.owners import OwnedMetadata, owners_for

class Pod(Resource, api="v1"):
    metadata: OwnedMetadata

pods = Controller("each-pod", Pod, read_only=True)

@pods.reconcile
def resolve(pod, ctx):
    ctx.log.info(f"owned by {owners_for(ctx).top_owner(pod.metadata.parent)}")
"""


class Rig:
    def __init__(self, site, proxy):
        self.site = site
        self.cluster = find_clusters(site.through(proxy))["main"]
        self.stored = OwnerCache(site.store, Settings())
        self.cache = ReplyCache(self.stored)
        self.audit = Audit(site.server)

    def top(self, key):
        return Owners(CachedReader(self.cluster, self.stored, "")).top_owner(key)

    def scale_requests(self):
        return len(self.audit.requests("get", subresource="scale"))

    def entry(self):
        return next(iter(self.site.client.keys(f"{PREFIX}reply:main\tscale *")), None)

    def due_in(self):
        entry = self.entry().partition(b"\t")[2]
        return self.site.client.zscore(f"{PREFIX}replies_due:main\t", entry) / 1000 - time.time()

    def make_due(self):
        for entry in self.site.client.zrange(f"{PREFIX}replies_due:main\t", 0, -1):
            self.site.client.zadd(f"{PREFIX}replies_due:main\t", {entry: 1})


@pytest.fixture
def rig(site, proxy):
    return Rig(site, proxy)


def test_five_workers_resolving_1000_pods_make_one_scale_request(site, ns, tmp_path):
    (controller := tmp_path / "each_pod.py").write_text(EACH_POD)
    gadget = ns.make("Gadget", "g", spec={"replicas": 1})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: ns.pod_of(f"p{index}", gadget), range(1000)))
    audit = Audit(site.server)
    workers = [site.launch("worker", controller) for _ in range(5)]
    site.launch("producer", controller)
    becomes(
        lambda: sum(len(logged(each, f"owned by Gadget {ns.name}/g")) for each in workers), 1000
    )
    assert sum(bool(logged(each, "owned by")) for each in workers) > 1
    assert [
        each["objectRef"].get("subresource") for each in audit.requests("get", resource="gadgets")
    ] == ["scale", None]
    assert (
        sum(metric(each, "kubeshard_owner_cache_reads_total", result="miss") for each in workers)
        == 2
    )


def test_concurrent_misses_wait_for_one_slow_request(rig, ns, proxy):
    gadget = ns.make("Gadget", "g", spec={"replicas": 1})

    def tries():
        return rig.site.client.info("commandstats").get("cmdstat_set", {}).get("calls", 0)

    proxy.hold("/scale")
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(rig.top, [gadget] * 8)
        wait_for(lambda: tries() > 24, "waiters")
        proxy.release()
    assert [answer.name for answer in answers] == ["g"] * 8
    becomes(rig.scale_requests, 1)


def test_a_5xx_is_not_cached_and_replaces_no_good_value(rig, ns, proxy):
    gadget = ns.make("Gadget", "g", spec={"replicas": 1})
    proxy.fail("/scale")
    with pytest.raises(OwnerLookupFailed, match="503"):
        rig.top(gadget)
    proxy.fail(None)
    assert rig.top(gadget).name == "g"

    proxy.fail("/scale")
    rig.make_due()
    rig.cache.refresh_due(rig.cluster)
    assert (rig.top(gadget).name, proxy.failed) == ("g", 2)
    assert 25 < rig.due_in() <= 30


def test_reads_keep_an_entry_alive_and_one_refresher_keeps_it_current(rig, ns):
    gadget, client = (
        ns.make("Gadget", "g", spec={}),
        rig.site.client,
    )  # its reply is the special 500
    rig.top(gadget)
    due_in = rig.due_in()
    assert 595 < due_in < 1200
    client.expire(rig.entry(), 100)
    rig.top(gadget)
    assert (client.ttl(rig.entry()) > 3590, rig.due_in() <= due_in) == (True, True)

    client.expire(rig.entry(), 100)
    ns.remove(gadget)
    ns.make("Gadget", "g", spec={"replicas": 1})
    rig.make_due()
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(rig.cache.refresh_due, [rig.cluster] * 5))
    becomes(rig.scale_requests, 2)
    assert (client.ttl(rig.entry()) <= 100, rig.due_in() > 595) == (True, True)

    client.delete(*client.keys(f"{PREFIX}reply:*"))  # as their lifetime would
    rig.make_due()
    rig.cache.refresh_due(rig.cluster)
    assert (client.keys(f"{PREFIX}repl*"), rig.scale_requests()) == ([], 2)


def test_a_proxys_404_is_not_taken_for_a_missing_owner(rig, proxy, ns):
    gadget = ns.make("Gadget", "g", spec={"replicas": 1})
    proxy.fail("/gadgets", 404)
    with pytest.raises(OwnerLookupFailed, match="proxy"):
        rig.top(gadget)
    proxy.fail(None)
    assert rig.top(gadget).name == "g"


def test_a_404_is_kept_for_a_minute_that_reads_do_not_extend(rig, ns):
    absent = ns.make("Gadget", "g")._replace(name="absent")
    assert rig.top(absent) is None
    assert 55 < rig.site.client.ttl(rig.entry()) <= 60
    rig.site.client.expire(rig.entry(), 20)
    assert rig.top(absent) is None
    assert rig.site.client.ttl(rig.entry()) <= 20
    becomes(rig.scale_requests, 1)


def test_a_recreated_custom_owner_is_read_again_once(rig, ns):
    old = ns.make("Gadget", "g", spec={"replicas": 1})
    rig.top(old)
    ns.remove(old)
    new = ns.make("Gadget", "g", spec={"replicas": 1})
    assert [rig.top(new).name for _ in range(3)] == ["g"] * 3
    becomes(rig.scale_requests, 2)


def test_well_known_kinds_come_from_the_cache_and_absence_is_checked_live(rig, site, ns, proxy):
    def live_reads():
        return [each["objectRef"]["name"] for each in rig.audit.requests("get", namespace=ns.name)]

    top = ns.workload("Deployment", "top", 0)
    child = ns.workload("StatefulSet", "child", 0, top)
    assert rig.top(child).name == "top"  # nothing is listed yet
    becomes(live_reads, ["child", "top"])
    site.launch("producer", "workloads", kubeconfig=site.through(proxy))
    assert rig.top(child).name == "top"

    proxy.hold("watch=true")
    assert rig.top(ns.workload("StatefulSet", "new", 0, top)).name == "top"
    with pytest.raises(OwnerNotFound):
        rig.top(top._replace(name="absent"))
    becomes(live_reads, ["child", "top", "new", "absent"])
