"""Clusters that come, go, change, hang and push back."""

import json
import signal
import time
from contextlib import contextmanager
from datetime import datetime

import pytest
import yaml

from kubeshard import SetupError
from kubeshard.kube.fleet import Fleet
from kubeshard.settings import Settings
from kubeshard_cli.sandbox.api_server import ADMIN, LIMITED
from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.test_kubeconfig import whoami
from tests.support.hub import copies
from tests.support.installation import http, logged, metric, wait_for_log
from tests.support.objects import becomes
from tests.support.proxy import Proxy
from tests.support.servers import WRITES, Audit


def mount(folder, files):
    """Updates the folder as the kubelet does a Secret volume."""
    (version := folder / f"..{time.time_ns()}").mkdir(parents=True)
    for name, config in files.items():
        (version / name).write_text(config if isinstance(config, str) else json.dumps(config))
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(folder / "..data")
    for name in files.keys() - {path.name for path in folder.iterdir()}:
        (folder / name).symlink_to(f"..data/{name}")
    for path in folder.glob("[!.]*"):
        if path.name not in files:
            path.unlink()


def is_served(ns, name):
    ns.group(name, 1)
    ns.expect_group(name, "Pending")


@contextmanager
def frozen(*servers):
    for server in servers:
        server.child.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for server in servers:
            server.child.process.send_signal(signal.SIGCONT)


def test_clusters_of_a_mounted_secret_join_change_and_leave(fleet):
    folder, east, west = fleet.folder / "mounted", fleet.east, fleet.west
    files = {"hub": fleet.hub.config(LIMITED), "east.yaml": east.config(LIMITED)}
    mount(folder, files)
    settings = {"clusters_dir": folder, "clusters_allow": "*/apiserver.crt"}
    producer, worker = fleet.start_all("podgroup,replication", **settings)
    is_served(fleet.at_east, "before")

    mount(folder, files | {"west.yaml": west.config(LIMITED)})
    is_served(fleet.at_west, "joined")
    fleet.at_west.create("configmaps", "c", fleet.labelled())
    fleet.publish(west).expect_ready(1)
    lists = metric(producer, "kubeshard_watch_lists_total")

    mount(folder, files | {"west.yaml": "clusters: [{"})
    assert wait_for_log(producer, "cannot read kubeconfig")["cluster"] == "west"
    is_served(fleet.at_west, "unreadable")

    mount(folder, files | {"west.yaml": west.config(ADMIN)})
    for child in (producer, worker):
        wait_for_log(child, "the cluster has changed")
    audit = Audit(west)
    is_served(fleet.at_west, "rotated")
    assert audit.requests("patch", resource="podgroups") == []  # only LIMITED is audited
    assert metric(producer, "kubeshard_watch_lists_total") == lists

    before = fleet.at_west.items("podgroups"), copies(fleet.hub)
    assert b"west\t" in fleet.dump()
    mount(folder, files)
    wait_for(lambda: b"west" not in fleet.dump(), "its data to go")
    assert 'cluster="west",watch' not in http(producer.port, "/metrics")[1]
    assert (fleet.at_west.items("podgroups"), copies(fleet.hub)) == before
    is_served(fleet.at_east, "after")
    mount(folder, files | {"west.yaml": west.config(LIMITED)})
    is_served(fleet.at_west, "back")


def test_watches_spread_evenly_and_move_to_a_new_producer_without_a_list(fleet):
    producers = [fleet.launch("producer", "podgroup")]
    audits = [Audit(server) for server in fleet.servers]
    for expected in ([3, 3], [2, 2, 2], [1, 1, 2, 2]):
        producers.append(fleet.launch("producer", "podgroup"))
        becomes(lambda: sorted(metric(each, "kubeshard_watch_up") for each in producers), expected)
    assert [audit.listings() for audit in audits] == [[]] * 3


def test_frozen_clusters_are_parked_and_hold_up_no_other(fleet):
    producer = fleet.launch("producer", "podgroup")
    for ns in (fleet.at_east, fleet.at_west):
        for index in range(30):
            ns.group(f"g{index}", 1)
    becomes(lambda: metric(producer, "workqueue_depth"), 60)
    with frozen(fleet.east, fleet.west):
        worker = fleet.launch("worker", "podgroup", concurrency=4)
        becomes(lambda: metric(worker, "kubeshard_cluster_parked"), 2)
        is_served(fleet.at_hub, "g")
        assert metric(producer, "workqueue_depth") >= 50
        assert metric(worker, "controller_runtime_reconcile_errors_total") == 0
        assert http(worker.port, "/healthz")[0] == 200
    for ns in (fleet.at_east, fleet.at_west):
        becomes(lambda ns=ns: sum("status" in group for group in ns.items("podgroups")), 30)
    becomes(lambda: metric(worker, "kubeshard_cluster_parked"), 0)


def test_an_unreachable_cluster_is_probed_instead_of_failing_every_key(fleet):
    producer = fleet.launch("producer", "podgroup")
    for index in range(100):
        fleet.at_east.group(f"g{index}", 1)
    becomes(lambda: metric(producer, "workqueue_depth"), 100)
    with Proxy(fleet.east) as proxy:
        proxy.refusing = True
        kubeconfig = fleet.write_kubeconfig(fleet.east.config(LIMITED, proxy.port))
        worker = fleet.launch("worker", "podgroup", clusters_dir=None, kubeconfig=kubeconfig)
        becomes(lambda: metric(worker, "kubeshard_cluster_parked", cluster="east"), 1)
        becomes(lambda: metric(producer, "workqueue_depth"), 100)
        becomes(
            lambda: [job for job in fleet.client.keys("rq:job:*") if b":key-" not in job], []
        )  # parked keys draw no worker
        proxy.refusing = False
        becomes(lambda: sum("status" in group for group in fleet.at_east.items("podgroups")), 100)
    assert logged(worker, "reconcile failed") == []


def test_retry_after_holds_back_every_key_of_that_kind_and_cluster(fleet):
    with Proxy(fleet.east) as proxy:
        fleet.file("east").write_text(json.dumps(fleet.east.config(LIMITED, proxy.port)))
        fleet.start_all("podgroup")
        proxy.fail("^PATCH", 429)
        fleet.at_east.group("refused", 1)
        wait_for(lambda: proxy.failed, "the refusal")
        proxy.fail(None)
        audit = Audit(fleet.east)
        is_served(fleet.at_west, "elsewhere")
        is_served(fleet.at_east, "another")
        assert min(map(received_at, audit.requests(*WRITES))) - proxy.failed_at[0] >= 2


def test_a_cluster_that_throttles_every_controller_is_shown_as_parked(fleet):
    fleet.launch("producer", "podgroup")
    with Proxy(fleet.east) as proxy:
        fleet.file("east").write_text(json.dumps(fleet.east.config(LIMITED, proxy.port)))
        worker = fleet.launch("worker", "podgroup")
        is_served(fleet.at_east, "before")
        proxy.fail(".", 429, retry_after=60)
        fleet.at_east.group("refused", 1)
        becomes(lambda: metric(worker, "kubeshard_cluster_parked", cluster="east"), 1)


def received_at(request):
    return datetime.fromisoformat(request["requestReceivedTimestamp"]).timestamp()


def test_a_clusters_request_limit_holds_across_workers(fleet):
    fleet.start_all("podgroup", workers=3, cluster_qps=10)
    audit = Audit(fleet.east)
    for index in range(40):
        fleet.at_east.group(f"g{index}", 1)
    becomes(lambda: len(audit.requests("patch")), 40)
    times = sorted(map(received_at, audit.requests("patch")))
    assert times[-1] - times[0] > 2.5  # the fourth ten wait for the fourth second


def test_what_a_folder_may_hold(servers, tmp_path):
    config = servers[0].config(name="arn:aws:eks:eu-west-1:1:cluster/prod")
    (tmp_path / "ca.crt").write_bytes((servers[0].folder / "apiserver.crt").read_bytes())
    config["clusters"][0]["cluster"]["certificate-authority"] = "ca.crt"
    (tmp_path / "windows.yaml").write_bytes(
        yaml.dump(config).replace("\n", "\r\n").encode("utf-8-sig")
    )
    del config["current-context"]
    for name in ("one-context.json", ".hidden", "backup.yaml~", "twin.yaml", "twin.json"):
        (tmp_path / name).write_text(json.dumps(config))
    (tmp_path / "empty").touch()
    (tmp_path / "subfolder").mkdir()
    clusters = Fleet(Settings(clusters_dir=str(tmp_path)))
    assert {name: whoami(each) for name, each in clusters.items()} == {
        "windows": ADMIN,
        "one-context": ADMIN,
    }
    assert clusters.named == {*clusters, "twin", "empty"}
    tmp_path.rename(moved := tmp_path.with_name(f"{tmp_path.name}-moved"))
    clusters.rescan()
    assert len(clusters) == 2
    with pytest.raises(SetupError, match="correct KUBESHARD_CLUSTERS_DIR"):
        Fleet(Settings(clusters_dir=str(tmp_path)))
    moved.rename(tmp_path)


@pytest.mark.parametrize(
    ("user", "allowed"),
    [
        ({"exec": {"command": "aws", "apiVersion": "client.authentication.k8s.io/v1"}}, "aws"),
        ({"tokenFile": "../token"}, "*/token"),
    ],
)
def test_a_mounted_secret_reaches_commands_and_files_only_if_allowed(
    servers, tmp_path, user, allowed
):
    (tmp_path / "token").write_text("the pod's own")
    config = servers[0].config()
    config["users"][0]["user"] = user
    del config["clusters"][0]["cluster"]["certificate-authority"]
    mount(tmp_path / "mounted", {"c": config})
    folder = str(tmp_path / "mounted")
    assert list(Fleet(Settings(clusters_dir=folder))) == []
    assert list(Fleet(Settings(clusters_dir=folder, clusters_allow=(allowed,)))) == ["c"]


def publish_a_widget(fleet, proxy):
    """Only the worker goes through the proxy. It has yet to ask discovery anything."""
    fleet.at_east.create("widgets", "w", fleet.labelled())
    _, first_worker = fleet.start_all("replication")
    publication = fleet.publish(fleet.east, "widgets.test.kubeshard.dev")
    publication.expect_ready(1)
    fleet.stop(first_worker)
    kubeconfig = fleet.write_kubeconfig(
        *(each.config(LIMITED, proxy.port * (each is proxy.server)) for each in fleet.servers)
    )
    fleet.launch("worker", "replication", clusters_dir=None, kubeconfig=kubeconfig, contexts="*")
    return publication


def test_a_404_from_the_sources_proxy_deletes_no_copy(fleet):
    with Proxy(fleet.east) as proxy:
        proxy.fail("/apis/test.kubeshard.dev", 404)
        publication = publish_a_widget(fleet, proxy)
        audit = Audit(fleet.hub)
        for check in range(4):  # two checks in a row that find no such kind would withdraw it
            seen = proxy.failed
            publication.edit(metadata={"annotations": {"check": str(check)}})
            wait_for(lambda seen=seen: proxy.failed > seen, "another check")
        assert "ResourceNotFound" not in json.dumps(publication.get())
        proxy.fail(None)
        fleet.at_east.create("widgets", "later", fleet.labelled())
        publication.expect_ready(2)
        assert audit.requests("delete") == []


def test_a_404_from_the_hubs_proxy_lets_no_finalizer_go(fleet):
    with Proxy(fleet.hub) as proxy:
        proxy.fail("/apis/kubeshard.dev", 404)
        publication = publish_a_widget(fleet, proxy)
        fleet.east.call("DELETE", publication.path)
        becomes(lambda: (publication.get() or {}).get("status", {}).get("phase"), "Deleting", 10)
        assert publication.failed_conditions()["Synced"] == "HubUnavailable"
        assert list(copies(fleet.hub)) == ["east/w"]
        proxy.fail(None)
        becomes(publication.get, None)
        assert copies(fleet.hub) == {}
