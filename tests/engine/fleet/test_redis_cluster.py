"""An installation on three primaries. `west` is on one, and `main` and the fleet on another."""

import json
import re
import signal
from contextlib import contextmanager
from urllib.request import urlopen

import pytest

from chaos.redis_cluster import FLEET, Shards, slot_for
from kubeshard.runtime.loading import crds_of
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.commands import kubeshard, say, status
from tests.support.dashboard import dashboard, figure
from tests.support.installation import WIDGETS, Installation, http, logged, metric
from tests.support.objects import WIDGET_CRD, Namespace, becomes
from tests.support.servers import Audit, audited_server


@pytest.fixture(scope="module")
def fleet(cluster):
    with Installation(cluster) as site:
        west = audited_server(site, "west")
        west.install_crds(f"{crds_of(['podgroup'])}---{WIDGET_CRD}")
        site.redis_server = site.shards = Shards(site)
        site.kubeconfig = site.write_kubeconfig(cluster.config(LIMITED), west.config(LIMITED))
        site.main, site.west = (site.enter_context(Namespace(each)) for each in (cluster, west))
        site.settings = {"controllers": f"{WIDGETS},workloads", "contexts": "*"}
        site.producer, site.worker = site.start_all(**site.settings)
        assert site.shards.primary_of("main") is site.shards.primary_of(FLEET)
        assert site.shards.primary_of("main") is not site.shards.primary_of("west")
        yield site


def reconciles(ns, name):
    ns.widget(name, value=1)
    ns.expect_widget(name, value=1)


@contextmanager
def frozen(shards, tenant):
    """With its replica, so that nothing takes over."""
    primary = shards.primary_of(tenant)
    both = [shards.replica_of(primary).child.process, primary.child.process]
    for process in both:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in reversed(both):
            process.send_signal(signal.SIGCONT)


def test_commands_metrics_and_the_dashboard_cover_every_partition(fleet, tmp_path):
    (gate := tmp_path / "gate").touch()
    for ns in (fleet.main, fleet.west):
        ns.widget("bad", failsWhile=str(gate), value=1)
        ns.pod("lonely")
    becomes(lambda: sorted(k["cluster"] for k in status(fleet)["failing_keys"]), ["main", "west"])
    assert metric(fleet.producer, "kubeshard_failing_keys") == 2
    place = f"{slot_for('west')} +127.0.0.1:{fleet.shards.primary_of('west').port}"
    assert re.search(f"(?m)^west .* {place}", say(fleet, "status"))
    explained = say(fleet, "explain", "widget", f"{fleet.west.name}/bad")
    assert "west" in explained
    assert "told</b> to fail" in explained

    def with_workloads():
        rows = json.loads(say(fleet, "workloads", "--json"))
        return {row["cluster"] for row in rows}

    becomes(with_workloads, {"main", "west"})
    url = dashboard(fleet)
    port = int(url.rpartition(":")[2])
    queues = json.loads(http(port, "/0/data/queues.json")[1])["queues"]
    assert sum(each["failed_job_registry_count"] for each in queues) == 2
    assert len(json.loads(http(port, "/0/data/workers.json")[1])["workers"]) == 1
    assert "<b>2 keys</b> of widget in\nmain, west" in http(port, "/failures")[1]
    assert http(port, "/search?q=/bad")[1].count('data-role="hit"') == 2

    fleet.stop(fleet.worker)
    gate.unlink()
    assert len(re.findall("Requeued every key", say(fleet, "requeue", "widget"))) == 2
    for ns in (fleet.main, fleet.west):
        ns.widget("waiting")
    becomes(lambda: metric(fleet.producer, "workqueue_depth", cluster="west") > 0, True)
    becomes(lambda: {each["cluster"] for each in status(fleet)["backlog"]}, {"main", "west"})
    assert json.loads(http(fleet.producer.port, "/backlog")[1])["due"] >= 2
    fleet.worker = fleet.launch("worker", **fleet.settings)
    for ns in (fleet.main, fleet.west):
        ns.expect_widget("bad", value=1)


def test_a_lost_primary_makes_only_its_own_clusters_list_again(fleet):
    reconciles(fleet.west, "before")
    audits = Audit(fleet.main.server), Audit(fleet.west.server)
    failover = fleet.shards.kill("west")
    next(failover)
    reconciles(fleet.main, "meanwhile")
    for _ in failover:
        reconciles(fleet.main, f"w{len(fleet.main.items('widgets'))}")
    reconciles(fleet.west, "after")
    assert [bool(each.listings(resource="widgets")) for each in audits] == [False, True]


def test_other_clusters_are_served_while_the_primary_of_the_fleet_hangs(fleet):
    audit = Audit(fleet.west.server)
    with frozen(fleet.shards, FLEET):
        fleet.main.widget("stuck", value=1)
        for index in range(3):
            reconciles(fleet.west, f"w{index}")
        wait_for(lambda: logged(fleet.worker, "is unavailable"), "the worker to tell")
        reconciles(fleet.west, "late")
    fleet.main.expect_widget("stuck", value=1)
    assert not audit.listings(resource="widgets")


def test_keys_run_again_if_the_fleet_may_have_forgotten_a_deploy(fleet):
    def passes():
        return [each for each in logged(fleet.worker, "^pass$") if each["key"].endswith("/idle")]

    reconciles(fleet.west, "idle")
    becomes(lambda: len(passes()), 2)  # the second is for its own status
    audit = Audit(fleet.west.server)
    fleet.shards.primary_of(FLEET).client.flushall()
    becomes(lambda: len(passes()), 3)
    assert not audit.listings(resource="widgets")


def test_a_slot_that_is_being_moved_shows_in_status_and_loses_no_change(fleet):
    move = fleet.shards.move_key_by_key("west")
    next(move)
    fleet.west.widget("moved", value=1)
    assert any("moving a slot" in each for each in status(fleet)["problems"])
    list(move)
    fleet.west.expect_widget("moved", value=1)


def test_the_dashboard_shows_what_it_can_while_a_primary_hangs(fleet):
    url = dashboard(fleet)

    def page(path="/"):
        with urlopen(url + path, timeout=60) as answer:
            return answer.read().decode()

    while (of_west := fleet.shards.primary_of("west")) is fleet.shards.primary_of(FLEET):
        list(fleet.shards.move_key_by_key("west"))  # the test before has put them together
    for ns in (fleet.main, fleet.west):
        reconciles(ns, "shown")
    becomes(lambda: page().count('class="badge ok"'), 2)
    with frozen(fleet.shards, "west"):
        html = page()
        assert "Nothing is reconciled in west, whose part of Redis is away." in html
        assert figure(html, "producers") == "1"
        assert "Last pass" in page(
            f"/key?cluster=main&controller=widget&name={fleet.main.name}/shown"
        )
    becomes(lambda: "part of Redis is away" in page(), False)
    with frozen(fleet.shards, FLEET):
        html = page()
        assert "The producers and workers are unknown" in html
        assert (figure(html, "producers"), "name=west" in html) == ("?", True)
        report = json.loads(kubeshard("status", "--json", redis_url=of_west.url).stdout)
        assert (report["ok"], report["producers"]) == (False, None)
