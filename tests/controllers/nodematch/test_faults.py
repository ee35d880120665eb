"""Pools and record sets when Redis, the API server, a worker or the provider lets them down."""

import os

import pytest

from kubeshard_cli.sandbox.waiting import wait_for
from tests.controllers.nodematch.conftest import BOTH
from tests.support.cloud import BUY, TOKEN
from tests.support.installation import logged, metric, wait_for_log
from tests.support.nodes import ready
from tests.support.objects import becomes
from tests.support.redis_keys import FLEET, PREFIX
from tests.support.servers import Audit, denied


def refuse_to_save_after_a_purchase(cloud, proxy):
    cloud.before = lambda method, _: method == "POST" and proxy.fail("^PATCH .*/pool\\?")


def test_start_relist_and_flush_write_nothing_to_a_world_that_is_right(site, start, nodes, cloud):
    nodes.add("a", "b", "c")
    ips = [cloud.new_ip(nodes.droplets[name]) for name in "bc"]
    for name in "abc":
        nodes.run_pod(name, name)
        cloud.add_record(nodes.zone, "set", nodes.address(name))
    for ip in ips:
        cloud.add_record(nodes.zone, "pool", ip, ttl=60)
    nodes.pool(ips, desiredIPs=2, match={"podNamespace": nodes.name})
    nodes.record_set(match={"podNamespace": nodes.name})

    def expect_both_sets_read(since):
        for name in ("pool", "set"):
            wait_for(lambda n=name: cloud.calls(f"page=1.*name={n}", since), "the records' check")
        site.wait_until_idle()

    producer, *_ = start(workers=2)
    expect_both_sets_read(0)
    lists = metric(producer, "kubeshard_watch_lists_total")
    producer.kill()
    site.client.delete(f"{PREFIX}complete", f"{FLEET}producers")
    producer = site.launch("producer", BOTH)
    becomes(lambda: metric(producer, "kubeshard_watch_lists_total"), lists)
    site.wait_until_idle()

    cloud.fail(f"GET /v2/reserved_ips/{ips[0]}", 500)  # which must not withdraw it either
    since = len(cloud.requests)
    site.client.flushall()
    expect_both_sets_read(since)
    nodes.expect_states({ips[0]: "error b", ips[1]: "active c"})
    assert cloud.writes() == []
    assert TOKEN.encode() not in site.dump()


def test_a_lagging_watch_never_empties_a_set(site, start, nodes, cloud, proxy):
    nodes.add("a", "b")
    nodes.run_pod("a", "a")
    nodes.record_set(match={"podNamespace": nodes.name})
    start(kubeconfig=site.through(proxy))
    nodes.expect_published("a")
    proxy.hold("/pods.*watch=true")
    audit = Audit(site.server)
    nodes.run_pod("b", "b")
    nodes.remove("a")
    wait_for(lambda: audit.requests("list", resource="pods"), "the live read")
    site.wait_until_idle()
    proxy.release()
    nodes.expect_published("b")
    assert all(addresses for *_, addresses in cloud.history)


def test_stale_news_of_a_pod_moves_no_address_and_removes_no_record(
    site, start, nodes, cloud, proxy
):
    nodes.add("a", "b")
    for name in "ab":
        nodes.run_pod(name, name)
    nodes.pool([ip := cloud.new_ip(nodes.droplets["a"])], match={"podNamespace": nodes.name})
    nodes.record_set(match={"podNamespace": nodes.name})
    producer, worker = start(kubeconfig=site.through(proxy))
    nodes.expect_published("a", "b")
    nodes.expect_records("pool", [ip])
    site.wait_until_idle()
    site.stop(worker)
    nodes.set_status("pods", "a", **ready("False"))
    becomes(lambda: metric(producer, "workqueue_depth"), 2)
    proxy.hold("/pods.*watch=true")
    nodes.set_status("pods", "a", **ready())
    since = len(cloud.requests)
    site.launch("worker", BOTH)
    site.wait_until_idle()
    assert cloud.writes(since) == []


def test_nothing_is_bought_while_the_spec_cannot_be_saved(site, start, nodes, cloud):
    with denied(site.server, "floatingippools"):
        start()
        nodes.pool(desiredIPs=2)
        error = "creating new ip with provider: cannot save a new address"
        becomes(lambda: nodes.pool_status().get("error", "")[: len(error)], error)
        assert cloud.writes() == []
    becomes(lambda: len(nodes.get("floatingippools", "pool")["spec"]["ips"]), 2)
    assert len(cloud.calls(BUY)) == 2


def test_an_address_that_is_not_saved_yet_outlives_its_worker(site, start, nodes, cloud, proxy):
    nodes.add("a")
    refuse_to_save_after_a_purchase(cloud, proxy)
    _, doomed = start(kubeconfig=site.through(proxy))
    nodes.pool(desiredIPs=1)
    ip = wait_for_log(doomed, "bought")["ip"]
    wait_for(lambda: ip in nodes.pool_status().get("error", ""), "the report")
    doomed.kill()
    assert cloud.holders == {ip: None}
    for _ in range(3):
        site.launch("worker", BOTH)
    nodes.expect_states({ip: "active a"})
    assert len(cloud.calls(BUY)) == 1


def test_an_address_that_is_not_saved_yet_outlives_redis(site, start, nodes, cloud, proxy):
    nodes.add("a")
    refuse_to_save_after_a_purchase(cloud, proxy)
    start(kubeconfig=site.through(proxy), workers=2)
    nodes.pool(desiredIPs=1)
    wait_for(lambda: "cannot save" in nodes.pool_status().get("error", ""), "the report")
    [ip] = cloud.holders
    site.wait_until_idle()
    site.client.flushall()
    cloud.before = lambda method, path: None
    proxy.fail(None)
    nodes.expect_states({ip: "active a"})
    assert len(cloud.calls(BUY)) == 1


def test_a_purchase_outlives_its_worker_and_redis_together(site, start, nodes, cloud):
    cloud.answer_late(BUY, 60, times=1)
    _, doomed = start()
    nodes.pool(desiredIPs=1)
    wait_for(lambda: cloud.bought, "the purchase")
    doomed.kill()
    site.client.flushall()
    site.launch("worker", BOTH)
    becomes(lambda: nodes.get("floatingippools", "pool")["spec"]["ips"], list(cloud.bought))
    assert len(cloud.calls(BUY)) == 1


@pytest.mark.parametrize("limit", ["ours", "theirs"])
def test_purchases_never_use_the_share_of_failovers(site, start, nodes, cloud, limit):
    if limit == "ours":
        site.variables |= {"DIGITALOCEAN_REQUESTS_PER_MINUTE": "20"}
    else:
        cloud.digitalocean.purchases_per_minute = 2
    nodes.add("a", "b")
    nodes.pool([ip := cloud.new_ip(nodes.droplets["a"])], dns=False)
    start(max_desired_ips=100)
    nodes.expect_states({ip: "active a"})
    nodes.pool(name="greedy", match={"nodeLabel": "none"}, desiredIPs=100, dns=False)
    wait_for(lambda: len(cloud.calls(BUY)) > 2, "purchases")
    site.wait_until_idle()
    nodes.edit("a", status=ready("False"))
    becomes(lambda: cloud.holders[ip], nodes.droplets["b"])


def test_several_workers_never_buy_too_many(site, start, nodes, cloud):
    start(workers=3)
    names = [f"p{index}" for index in range(6)]
    for name in names:
        nodes.pool(name=name, desiredIPs=1)
    for desired in (2, 3, 4):
        for name in names:
            nodes.patch("floatingippools", name, spec={"desiredIPs": desired})
    becomes(lambda: [len(pool["spec"]["ips"]) for pool in nodes.items("floatingippools")], [4] * 6)
    site.wait_until_idle()
    assert len(cloud.holders) == 24


def test_pools_that_hang_at_the_provider_delay_no_other(start, nodes, cloud):
    start(concurrency=2)
    for index in range(6):
        cloud.fail(f"/{(ip := cloud.new_ip())}$", "hang")
        nodes.pool([ip], f"hung{index}")
    nodes.add("a")
    nodes.pool([good := cloud.new_ip()])
    nodes.expect_states({good: "active a"})
    assert [nodes.pool_status(f"hung{index}") for index in range(6)] == [{}] * 6


def test_the_rate_limit_holds_across_workers_and_leaves_room_for_failovers(
    site, start, nodes, cloud
):
    site.variables = cloud.environment | {"DIGITALOCEAN_REQUESTS_PER_MINUTE": "10"}
    nodes.add("a", "b")
    nodes.pool([ip := cloud.new_ip(nodes.droplets["a"])], dns=False)
    start(workers=3)
    nodes.expect_states({ip: "active a"})
    for index in range(12):
        nodes.pool([cloud.new_ip()], f"p{index}", {"nodeLabel": "none"}, dns=False)
    becomes(lambda: len(cloud.requests), 8)
    site.wait_until_idle()
    assert len(cloud.requests) == 8
    nodes.edit("a", status=ready("False"))
    becomes(lambda: cloud.holders[ip], nodes.droplets["b"])


def test_a_large_record_set_never_uses_the_share_of_failovers(site, start, nodes, cloud):
    site.variables |= {"DIGITALOCEAN_REQUESTS_PER_MINUTE": "10"}
    nodes.add(*"abcdefghijkl")
    nodes.pool([ip := cloud.new_ip(nodes.droplets["a"])], dns=False)
    start()
    nodes.expect_states({ip: "active a"})
    nodes.record_set()
    wait_for(lambda: len(cloud.requests) >= 8, "the records")
    site.wait_until_idle()
    nodes.edit("a", status=ready("False"))
    becomes(lambda: cloud.holders[ip], nodes.droplets["b"])


def test_after_a_429_every_worker_waits_as_told(start, nodes, cloud):
    start(workers=2)
    nodes.add("a")
    cloud.fail("_ips", 429)
    nodes.pool([ip := cloud.new_ip()], dns=False)
    nodes.expect_states({ip: "error"})
    cloud.fail("_ips", None)
    nodes.record_set()
    nodes.expect_published("a")
    refused, *later = cloud.requests
    assert min(each.at for each in later) - refused.at >= 3


@pytest.mark.parametrize("provider", ["digitalocean", "cloudflare"])
def test_a_limit_that_is_used_up_pauses_calls_for_at_most_a_minute(
    site, start, nodes, cloud, provider
):
    cloud.digitalocean.per_hour = cloud.cloudflare.per_5_minutes = 1
    nodes.add("a")
    nodes.record_set(provider=provider)
    start()
    [pause] = wait_for(lambda: site.client.keys(f"{FLEET}limit_paused:*"), "the pause")
    assert 30 < site.client.ttl(pause) <= 60
    assert [each.status for each in cloud.requests] == [200]


def test_other_cloudflare_credentials_in_the_environment_are_ignored(site, start, nodes):
    site.variables |= {"CLOUDFLARE_EMAIL": "ops@example.com", "CLOUDFLARE_API_KEY": "old"}
    nodes.add("a")
    nodes.record_set(provider="cloudflare")
    start()
    nodes.expect_published("a")


def test_a_worker_whose_clock_is_ahead_delays_no_later_failover(site, nodes, cloud, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time\ntime.time = lambda: real() + 300\n"
    )
    site.variables = cloud.environment
    site.launch("producer", BOTH)
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    site.variables = cloud.environment | {"PYTHONPATH": paths}
    ahead = site.launch("worker", BOTH)
    nodes.add("a", "b")
    nodes.pool([ip := cloud.new_ip()])
    nodes.expect_states({ip: "active a"})
    site.stop(ahead)
    site.variables = cloud.environment
    site.launch("worker", BOTH)
    nodes.edit("a", status=ready("False"))
    nodes.expect_states({ip: "active b"})


def test_a_proxys_404_is_not_taken_for_a_deleted_node(site, start, nodes, cloud, proxy):
    nodes.add("a")
    proxy.fail("^PATCH /api/v1/nodes", 404)
    _, worker = start(kubeconfig=site.through(proxy))
    nodes.pool([ip := cloud.new_ip(nodes.droplets["a"])])
    wait_for(lambda: logged(worker, "404"), "the failure")
    proxy.fail(None)
    becomes(lambda: nodes.annotation("a"), ip)


def test_a_provider_without_a_token_is_unknown(site, start, nodes, cloud):
    site.variables = cloud.environment | {"DIGITALOCEAN_ACCESS_TOKEN": ""}
    start()
    nodes.pool(desiredIPs=1)
    becomes(nodes.pool_status, {"error": 'unknown provider "digitalocean"'})


def test_heartbeats_wake_nothing_and_a_pod_only_the_sets_that_select_it(site, start, nodes):
    nodes.add("a")
    for name in ("x", "y"):
        nodes.record_set(name, match={"podLabel": f"app={name}-{nodes.name}"})
    producer, worker = start()
    for name in ("x", "y"):
        becomes(lambda n=name: nodes.status("nodednsrecordsets", n), {"state": "active"})
    site.wait_until_idle()
    before = metric(worker, "controller_runtime_reconcile_total")
    events = metric(producer, "kubeshard_watch_events_total")
    for second in range(10):
        beat = {
            "type": "Ready",
            "status": "True",
            "lastHeartbeatTime": f"2027-01-01T00:00:0{second}Z",
        }
        nodes.edit("a", status={"conditions": [beat]})
    nodes.run_pod("unrelated", "a")
    wait_for(lambda: metric(producer, "kubeshard_watch_events_total") >= events + 10, "the events")
    site.wait_until_idle()
    assert metric(worker, "controller_runtime_reconcile_total") == before
    nodes.pod("x", metadata={"labels": {"app": f"x-{nodes.name}"}})
    becomes(lambda: metric(worker, "controller_runtime_reconcile_total"), before + 1)
    site.wait_until_idle()
    assert metric(worker, "controller_runtime_reconcile_total") == before + 1

    nodes.delete("nodednsrecordsets", "x", "y")
    becomes(lambda: site.client.keys("*_asked*") + site.client.keys(f"{PREFIX}state:*"), [])
    becomes(lambda: metric(producer, "kubeshard_watch_up"), 2)
    assert logged(worker, "failed") == []


OWN_PROVIDER = """
class Notepad:
    name = "notepad"

    def __init__(self, session):
        pass

    def ensure_dns_a_record_set(self, zone, record_name, ips, ttl):
        raise RuntimeError("hunter2")

    def record_name_and_zone_to_fqdn(self, zone, record_name):
        return record_name
"""


def test_a_provider_of_ones_own_is_found_and_its_crash_stays_out_of_the_status(
    site, start, nodes, tmp_path
):
    (tmp_path / "notepad.py").write_text(OWN_PROVIDER)
    (info := tmp_path / "notepad-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: notepad\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kubeshard.providers]\nnotepad = notepad:Notepad\n")
    site.variables |= {"PYTHONPATH": str(tmp_path)}
    _, worker = start()
    nodes.add("a")
    nodes.record_set(provider="notepad")
    error = "Failed to update DNS: RuntimeError; see the worker's log"
    becomes(lambda: nodes.status("nodednsrecordsets", "set").get("error"), error)
    assert "hunter2" in wait_for_log(worker, "the provider notepad failed")["exception"]
