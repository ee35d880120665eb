"""Producers against a real API server, through the faults that a watch meets."""

import re
import shutil
import signal
import time
from pathlib import Path

import msgspec
import pytest

from kubeshard.api.resource import decode_head
from kubeshard.kube.cluster import MERGE_PATCH
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard.runtime.loading import crds_of
from kubeshard.store.workqueue.backlog import backlog
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import WIDGETS, Installation, http, logged, metric, wait_for_log
from tests.support.objects import Namespace, becomes, container
from tests.support.proxy import Proxy
from tests.support.redis_keys import PREFIX
from tests.support.servers import WRITES, Audit, audited_server, grant

BOTH = "podgroup,elasticquota"


def test_objects_deleted_before_a_410_leave_the_cache_and_wake_their_keys(sandbox):
    server = audited_server(sandbox, "restarting")
    server.install_crds(crds_of(None))
    with Installation(server) as site:
        producer, _ = site.start_all(BOTH)
        ns = Namespace(server)
        ns.group("g", 2)
        ns.create("elasticquotas", "q")
        for name in ("stays", "vanishes"):
            ns.pod(name, "g", "Running", containers=[container(cpu="1")])
        ns.expect_group("g", "Running", running=2)
        ns.expect_used("q", {"cpu": "2"})
        producer.kill()
        ns.delete("pods", "vanishes")
        ns.pod("later")
        server.stop()  # which loses the history that a watch could be resumed from
        server.start()

        producer = site.launch("producer", BOTH)
        ns.expect_group("g", "Pending", running=1)
        ns.expect_used("q", {"cpu": "1"})
        assert logged(producer, "checkpoint has expired")
        assert b"vanishes" not in site.dump(history=False)  # that names what woke each pass


@pytest.mark.parametrize("producer_runs", [True, False], ids=["watched", "unwatched"])
def test_a_cluster_restored_from_a_backup_is_listed_again(sandbox, producer_runs):
    server = audited_server(sandbox, "restored")
    server.install_crds(crds_of(None))
    ns = Namespace(server)
    ns.group("g", 1)
    etcd = sandbox.etcd
    backup = shutil.copytree(etcd.folder / "data", sandbox.folder / "backup")
    with Installation(server) as site:
        producer, _ = site.start_all("podgroup")
        ns.members("g", *["Running"] * 100)
        ns.expect_group("g", "Running", running=100)
        if not producer_runs:
            site.stop(producer)
        server.stop()
        etcd.stop()
        shutil.rmtree(etcd.folder / "data")
        backup.rename(etcd.folder / "data")
        etcd.start()
        server.start()
        ns.pod("after", "g")
        if not producer_runs:
            producer = site.launch("producer", "podgroup")
        ns.expect_group("g", "Scheduling")
        assert logged(producer, "restore of etcd")


def test_watches_behind_an_idle_timeout_reconnect_quietly_and_get_their_bookmarks(site, ns):
    def resumed_from():
        # The server sends a bookmark only if something has changed since the watch began.
        ns.patch("pods", "unselected", metadata={"annotations": {"at": str(time.time())}})
        uris = (each["requestURI"] for each in audit.requests("watch", resource="pods"))
        return [int(re.search(r"Version=(\d+)", uri)[1]) for uri in uris if "pod-group" in uri]

    with Proxy(site.server) as closing, Proxy(site.server) as resetting:
        closing.close_idle_after(4)
        resetting.close_idle_after(4, reset=True)
        audit = Audit(site.server)
        producers = [
            site.launch("producer", "podgroup", kubeconfig=site.through(closing)),
            site.launch("producer", "elasticquota", kubeconfig=site.through(resetting)),
        ]
        site.launch("worker", BOTH)
        # The watch of podgroup selects no such pod, so only a bookmark can move it past this one.
        ns.pod("unselected")
        unselected = int(ns.get("pods", "unselected")["metadata"]["resourceVersion"])
        wait_for(lambda: max(resumed_from(), default=0) >= unselected, "a bookmark")
        assert closing.closed_idle and resetting.closed_idle
        ns.group("g", 1)
        ns.create("elasticquotas", "q")
        ns.pod("p", "g", "Running", containers=[container(cpu="1")])
        ns.expect_group("g", "Running", running=1)
        ns.expect_used("q", {"cpu": "1"})
        assert [logged(each, "does not answer|recovered") for each in producers] == [[], []]
        assert len(audit.listings()) == 4


def test_a_read_is_sent_again_if_its_idle_connection_turns_out_closed(site, ns, proxy):
    client = find_clusters(site.through(proxy))["main"]
    client.get(ns.path("pods"))
    proxy.lose_next_answer("^GET")
    assert client.get(ns.path("pods"))
    assert proxy.lost == 1


def test_a_silent_watch_is_noticed_and_resumed_without_a_list(site, ns, proxy):
    producer = site.launch("producer", "podgroup", kubeconfig=site.through(proxy), watch_silence=3)
    site.launch("worker", "podgroup")
    ns.group("g", 1)
    ns.pod("p", "g")
    ns.expect_group("g", "Scheduling")
    audit = Audit(site.server)
    proxy.silence_open_connections()
    ns.set_status("pods", "p", phase="Running")
    ns.expect_group("g", "Running", running=1)
    assert logged(producer, "silent")
    assert audit.listings() == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_restarted_producer_makes_no_list_and_misses_nothing(site, ns, ending):
    producer, _ = site.start_all(BOTH)
    ns.group("g", 2)
    ns.members("g", "Running", "Running")
    ns.expect_group("g", "Running", running=2)
    audit = Audit(site.server)
    producer.process.send_signal(ending)
    assert producer.process.wait(10) == (0 if ending == signal.SIGTERM else -ending)
    ns.delete("pods", "g-0")
    site.launch("producer", BOTH)
    ns.expect_group("g", "Pending", running=1)
    becomes(lambda: len(audit.requests("watch")), 4)
    assert audit.listings() == []
    # Each watch asks for the server's version, by a list that can hold only one key of etcd.
    asked = [each["objectRef"] for each in audit.requests("list")]
    assert [{"namespace", "name"} <= each.keys() for each in asked] == [True] * 4


def test_a_listing_that_hangs_does_not_keep_a_producer_from_stopping(site, proxy):
    audit = Audit(site.server)
    proxy.hold("/pods")
    producer = site.launch("producer", "podgroup", kubeconfig=site.through(proxy), ready=False)
    wait_for(lambda: audit.requests("list", resource="pods"), "the listing")
    becomes(lambda: http(producer.port, "/readyz")[1].count("v1/Pod?"), 1)
    producer.process.terminate()
    assert producer.process.wait(20) == 0  # where the request would take 65 s to time out


def test_producers_split_the_watches_and_take_over_from_a_paused_one(site, ns):
    first, _ = site.start_all(BOTH)
    audit = Audit(site.server)
    second = site.launch("producer", BOTH)
    becomes(lambda: [metric(each, "kubeshard_watch_up") for each in (first, second)], [2, 2])
    first.process.send_signal(signal.SIGSTOP)
    ns.group("g", 1)
    ns.members("g", "Running")
    ns.expect_group("g", "Running", running=1)
    becomes(lambda: metric(second, "kubeshard_watch_up"), 4)
    first.process.send_signal(signal.SIGCONT)
    becomes(lambda: [metric(each, "kubeshard_watch_up") for each in (first, second)], [2, 2])
    site.settle()
    assert audit.listings() == []


def test_a_settled_system_makes_no_writes_even_when_everything_is_listed_again(site, ns):
    ns.group("g", 1)
    ns.create("elasticquotas", "q")
    ns.pod("p", "g", "Running", containers=[container(cpu="1")])
    _, worker = site.start_all(BOTH)
    becomes(lambda: len(ns.items("events")), 1)
    site.settle()
    audit = Audit(site.server)
    site.client.flushall()
    site.settle()
    assert audit.requests("list", resource="pods")
    assert audit.requests(*WRITES, namespace=ns.name) == []
    assert worker.running


def test_a_change_outside_the_view_wakes_nobody_but_keeps_the_version_current(site, ns):
    producer, worker = site.start_all("podgroup")
    ns.group("g", 1)
    ns.pod("p", "g")
    ns.expect_group("g", "Scheduling")
    site.wait_until_idle()
    passes = metric(worker, "controller_runtime_reconcile_total")
    events = metric(producer, "kubeshard_watch_events_total")
    for plural, name in (("pods", "p"), ("podgroups", "g")):
        ns.patch(plural, name, metadata={"annotations": {"note": "noise"}})
    becomes(lambda: metric(producer, "kubeshard_watch_events_total"), events + 2)
    site.wait_until_idle()
    assert metric(worker, "controller_runtime_reconcile_total") == passes
    audit = Audit(site.server)
    ns.set_status("pods", "p", phase="Running")
    ns.expect_group("g", "Running", running=1)
    becomes(lambda: [each["responseStatus"]["code"] for each in audit.requests("patch")], [200])


def test_a_listing_of_several_pages_is_read_whole_before_any_write(site, ns):
    ns.group("g", 1100)
    for index in range(1100):
        ns.pod(f"p{index}", "g")
    audit = Audit(site.server)
    site.start_all("podgroup")
    ns.expect_group("g", "Scheduling")
    site.wait_until_idle()
    assert len(audit.requests("list", resource="pods")) == 3
    assert audit.statuses_written(namespace=ns.name) == [{"phase": "Scheduling"}]


def test_an_object_that_does_not_fit_spoils_neither_its_page_nor_its_watch(site, ns):
    ns.widget("a", value=1)
    ns.widget("listed-badly", value="one")
    ns.widget("z", value=2)
    producer, worker = site.start_all(WIDGETS)
    ns.widget("watched-badly", value=[])
    ns.widget("later", value=3)
    for name, value in (("a", 1), ("z", 2), ("later", 3)):
        ns.expect_widget(name, value=value)
    for name in ("listed-badly", "watched-badly"):
        [report] = logged(producer, f"Widget {ns.name}/{name} does not fit")
        assert "$.spec.value" in report["event"]
        wait_for_log(worker, f"reconcile failed: Widget {ns.name}/{name}")
    assert metric(producer, "kubeshard_watch_misfits_total") == 2
    ns.patch("widgets", "listed-badly", spec={"value": 4})
    ns.expect_widget("listed-badly", value=4)


def test_json_nested_as_deep_as_kubernetes_allows_is_skipped_over(site, ns):
    site.start_all(WIDGETS)
    ns.widget("w", value=1)
    nested = msgspec.Raw("[" * 3000 + "]" * 3000)
    patch = {"spec": {"value": 2, "deep": nested}}
    site.server.cluster.request("PATCH", ns.path("widgets", "w"), patch, content_type=MERGE_PATCH)
    value = ("get", "widget", "w", "--namespace", ns.name, "--output=jsonpath={.status.value}")
    becomes(lambda: site.server.kubectl(*value), "2")
    site.server.cluster.request("DELETE", ns.path("widgets", "w"))


def test_an_upgrade_that_changes_a_view_lists_again_and_frees_the_old_one(site, ns, tmp_path):
    ns.widget("w", value=1, extra=7)
    old = site.start_all(WIDGETS)
    ns.expect_widget("w", value=1)
    [old_records] = site.client.keys(f"{PREFIX}entries:*")
    source = Path(WIDGETS).read_text().replace("    count_to:", "    extra: int = 0\n    count_to:")
    upgraded = tmp_path / "upgraded.py"
    upgraded.write_text(source.replace("value=spec.value)", "value=spec.extra)"))

    # The new worker's view has no producer yet, so it must not take the old data for its own.
    old[1].process.terminate()
    old[1].process.wait()
    producer, _ = site.start_all(upgraded)
    ns.patch("widgets", "w", spec={"value": 2})
    wait_for(lambda: backlog(site.store).total(), "the key to fall due")
    assert ns.status("widgets", "w") == {"value": 1}
    wait_for_log(producer, "held by a producer that does not fill")
    old[0].process.terminate()
    ns.expect_widget("w", value=7)
    wait_for(lambda: not site.client.exists(old_records), "the old view to be removed")


def test_a_403_and_a_missing_crd_are_reported_once_and_mend_without_a_restart(sandbox):
    server = audited_server(sandbox, "bare", permitted=False)
    audit = Audit(server)
    with Installation(server) as site:
        producer, worker = site.start_all("podgroup")
        wait_for(lambda: len(audit.requests("get")) > 6, "several tries")
        assert len(logged(producer, "403 Forbidden.*cannot get.*Grant")) == 1
        grant(server, "kubeshard")
        wait_for_log(producer, "does not serve PodGroup.*Install its CRD")
        ns = Namespace(server)
        ns.pod("p", "g", "Running")
        for _ in range(2):
            server.install_crds(crds_of(["podgroup"]))
            ns.group("g", 1)
            ns.expect_group("g", "Running", running=1)
            reports = len(logged(producer, "PodGroup|podgroups"))
            server.kubectl("delete", "crd", "podgroups.scheduling.x-k8s.io")
            becomes(lambda: len(logged(producer, "PodGroup|podgroups")), reports + 1)

        server.install_crds(crds_of(["podgroup"]))
        role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/kubeshard"
        rules = server.call("GET", role)["rules"]
        server.call("PATCH", role, {"rules": [r for r in rules if "patch" not in r["verbs"]]})
        for name in "abc":
            ns.group(name, 1)
        wait_for(lambda: metric(worker, "controller_runtime_reconcile_errors_total") > 12, "tries")
        assert len(logged(worker, "403 Forbidden.*podgroups/status")) == 1
        server.call("PATCH", role, {"rules": rules})
        for name in "abc":
            ns.expect_group(name, "Pending")
        wait_for_log(worker, "recovered")


def test_several_contexts_are_served_apart_and_a_dead_one_holds_up_no_other(site, ns, proxy):
    other = audited_server(site, "other")
    other.install_crds(crds_of(None))
    twin = Namespace(other, ns.name)
    arn = "arn:aws:eks:eu-west-1:1234:cluster/prod"
    kubeconfig = site.write_kubeconfig(
        other.config(LIMITED, name=arn),
        site.server.config(LIMITED, proxy.port, name="prod-b"),
        site.server.config(LIMITED, name="not-chosen"),
    )
    proxy.refusing = True
    producer, _ = site.start_all("podgroup", kubeconfig=kubeconfig, contexts=f"{arn}, prod-*")
    ns.group("g", 1)
    twin.group("g", 1)
    twin.pod("p", "g", "Running")
    twin.expect_group("g", "Running", running=1)
    assert len(logged(producer, "cluster prod-b does not answer")) == 1
    assert ns.status("podgroups", "g") == {}
    proxy.refusing = False
    ns.expect_group("g", "Pending")
    assert not logged(producer, "not-chosen")


def test_a_second_name_for_one_cluster_is_refused(site, ns):
    kubeconfig = site.write_kubeconfig(*(site.server.config(LIMITED, name=name) for name in "ab"))
    producer, _ = site.start_all("podgroup", kubeconfig=kubeconfig, contexts="*")
    wait_for_log(producer, "is the same cluster as")
    ns.group("g", 1)
    ns.expect_group("g", "Pending")
    assert metric(producer, "kubeshard_watch_up") == 2


SECRET_CONTROLLER = """
from kubeshard import Controller, Resource

class Secret(Resource, api="v1"):
    pass

secrets = Controller("secrets", Secret, resync=0.05)

@secrets.reconcile
def note(secret, ctx):
    ctx.log.info("seen " + secret.metadata.name)
"""


def test_no_secret_or_credential_enters_redis_or_a_log(site, ns, tmp_path):
    (tmp_path / "secrets.py").write_text(SECRET_CONTROLLER)
    ns.create("secrets", "listed", {"annotations": {"a": "hunter2"}}, stringData={"k": "hunter2"})
    children = site.start_all(tmp_path / "secrets.py")
    ns.create("secrets", "watched", {"annotations": {"a": "hunter2"}}, stringData={"k": "hunter2"})
    for name in ("listed", "watched"):  # again and again, by resync
        wait_for(lambda name=name: len(logged(children[1], f"seen {name}")) > 2, "passes")
    everything = site.dump() + "".join(child.output() for child in children).encode()
    assert b"watched" in site.dump()
    for secret in (
        "hunter2",
        "aHVudGVyMg",
        site.server.tokens[LIMITED],
        site.redis_server.password,
    ):
        assert secret.encode() not in everything


def test_a_long_listing_takes_larger_pages_and_misses_nothing(ns):
    names = [f"m{number:03}" for number in range(200)]
    for name in names:
        ns.create("configmaps", name)
    pages = [page.items for page in ns.server.cluster.pages(ns.path("configmaps"), {}, size=1)]
    assert [decode_head(item).metadata.name for page in pages for item in page] == names
    assert [len(page) for page in pages] == [1, *[4] * 49, 3]


def test_pages_of_large_objects_grow_only_to_six_megabytes(ns, monkeypatch):
    monkeypatch.setattr("kubeshard.kube.cluster._FEW_PAGES", 1)
    for number in range(12):
        ns.create("configmaps", f"m{number}", data={"text": "x" * 1_000_000})
    pages = ns.server.cluster.pages(ns.path("configmaps"), {}, size=2)
    assert [len(page.items) for page in pages] == [2, 6, 4]
