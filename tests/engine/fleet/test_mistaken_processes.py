"""A worker or producer with the wrong cluster or the wrong controllers is harmless, and named."""

import json
import subprocess
from pathlib import Path

import pytest

from kubeshard.store.inspection.overview import overview
from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.fleet.test_clusters import is_served
from tests.support.installation import WIDGETS, logged, metric, wait_for_log
from tests.support.objects import Namespace, becomes
from tests.support.redis_keys import FLEET, PREFIX
from tests.support.servers import RBAC, WRITES, Audit

ANOTHER = "is another cluster than"
CALLER = """
from kubeshard import Controller, Resource

class Widget(Resource, api="test.kubeshard.dev/v1"):
    pass

class ConfigMap(Resource, api="v1"):
    pass

callers = Controller("caller", Widget)

@callers.reconcile
def call(widget, ctx):
    name = {"name": "called", "namespace": widget.metadata.namespace}
    ctx.client("hub").create(ConfigMap, {"metadata": name})
"""


def folder_with(fleet, **servers):
    """A folder of clusters in which these names lead to other servers."""
    (folder := fleet.folder / "mistaken").mkdir(exist_ok=True)
    for name, server in ({each.name: each for each in fleet.servers} | servers).items():
        (folder / f"{name}.yaml").write_text(json.dumps(server.config(LIMITED)))
    return folder


def say(fleet, *arguments):
    variables = environment(redis_url=fleet.redis_server.url)
    return subprocess.check_output([*KUBESHARD, *arguments], env=variables, text=True)


def problems(fleet):
    return "\n".join(overview(fleet.store).problems)


def passes(worker, cluster):
    return [each for each in logged(worker, "^reconciled$") if each["cluster"] == cluster]


def lists(*producers):
    return sum(metric(each, "kubeshard_watch_lists_total") for each in producers)


def watched_by(producer, cluster):
    return metric(producer, "kubeshard_watch_up", cluster=cluster)


@pytest.fixture
def old_roles(fleet):
    """East and west have a user who may do only what the released roles let a worker do."""
    paths = [
        (each, f"{RBAC}/clusterroles/{role}")
        for each in fleet.servers[1:]
        for role in ("kubeshard", "tests")
    ]
    before = [server.call("GET", path)["rules"] for server, path in paths]
    for (server, path), rules in zip(paths, before, strict=True):
        kept = [each for each in rules if not {"namespaces", "leases"} & {*each["resources"]}]
        server.call("PATCH", path, {"rules": kept})
    yield
    for (server, path), rules in zip(paths, before, strict=True):
        server.call("PATCH", path, {"rules": rules})


def test_a_worker_of_the_wrong_cluster_takes_none_of_its_keys_even_after_a_flush(fleet):
    fleet.at_east.group("g", 1)
    fleet.launch("producer", "podgroup")
    folder = folder_with(fleet, east=fleet.west)
    wrong = fleet.launch("worker", "podgroup", clusters_dir=folder, log_level="debug")
    assert wait_for_log(wrong, ANOTHER)["cluster"] == "east"
    is_served(fleet.at_hub, "g")
    wait_for(lambda: any(each.wrong for each in overview(fleet.store).workers), "its record")
    assert "has the wrong cluster" in say(
        fleet, "explain", "podgroup", f"{fleet.at_east.name}/g", "--cluster=east"
    )
    assert "a worker does no work in the cluster east" in say(fleet, "status")

    fleet.client.flushall()
    wait_for(lambda: fleet.client.exists(f"{PREFIX}meta"), "the new epoch")
    fleet.client.hset(f"{PREFIX}meta", "claims_from", 0)  # no pause in which to learn the truth
    is_served(fleet.at_hub, "after-the-flush")
    assert passes(wrong, "east") == []
    folder_with(fleet)
    fleet.at_east.expect_group("g", "Pending")
    becomes(lambda: problems(fleet), "")


def test_a_worker_that_may_not_read_kube_system_still_tells_clusters_apart(fleet, old_roles):
    folder = fleet.folder / "producers"
    folder.mkdir()
    for server in fleet.servers:
        (folder / server.name).write_text(json.dumps(server.config()))
    fleet.at_east.group("g", 1)
    fleet.launch("producer", "podgroup", clusters_dir=folder)
    worker = fleet.launch(
        "worker", "podgroup", clusters_dir=folder_with(fleet, east=fleet.west), log_level="debug"
    )
    assert wait_for_log(worker, ANOTHER)["cluster"] == "east"
    is_served(fleet.at_west, "g")
    assert passes(worker, "east") == []
    wait_for_log(worker, "a second installation would go unnoticed")
    wait_for(lambda: fleet.client.exists(f"{FLEET}first:west\tpodgroup"), "leave to buy")


def test_nothing_is_sent_to_a_wrong_second_cluster_or_hub(fleet):
    (path := fleet.folder / "caller.py").write_text(CALLER)
    controllers, audit = f"{path},replication", Audit(fleet.west)
    fleet.launch("producer", controllers)
    folder = folder_with(fleet, hub=fleet.west)
    worker = fleet.launch("worker", controllers, clusters_dir=folder, log_level="debug")
    fleet.at_east.create("configmaps", "c", fleet.labelled())
    publication = fleet.publish(fleet.east)
    fleet.at_east.widget("w")
    wait_for(lambda: len(passes(worker, "east")) > 2, "some tries")
    assert {each["controller"] for each in passes(worker, "east")} == {"caller"}
    assert audit.requests(*WRITES) == []
    folder_with(fleet)
    becomes(lambda: [c["metadata"]["name"] for c in fleet.at_hub.items("configmaps")], ["called"])
    publication.expect_ready(1)


def test_a_worker_of_the_wrong_cluster_neither_hides_a_deploy_nor_counts_as_one(fleet):
    def contexts(server):
        config = server.config(LIMITED, name="east")
        return {"clusters_dir": None, "kubeconfig": fleet.write_kubeconfig(config)}

    def members():
        return fleet.client.zcard(f"{FLEET}workers")

    fleet.launch("producer", WIDGETS, **contexts(fleet.east))
    oldest, second = (fleet.launch("worker", WIDGETS, **contexts(fleet.west)) for _ in range(2))
    old = fleet.launch("worker", WIDGETS, **contexts(fleet.east))
    fleet.at_east.widget("w", value=1)
    fleet.at_east.expect_widget("w", value=1)
    wait_for_log(oldest, ANOTHER)
    fleet.wait_until_idle()
    before = len(logged(old, "^pass$"))
    fleet.stop(oldest)
    fleet.wait_until_idle()
    assert (members(), len(logged(old, "^pass$"))) == (2, before)
    wait_for_log(second, ANOTHER)
    fleet.stop(old)
    wait_for_log(fleet.launch("worker", WIDGETS, **contexts(fleet.east)), "^pass$")


def test_a_producer_of_another_cluster_is_refused_until_the_first_has_gone(fleet):
    def start(role, **servers):
        folder = folder_with(fleet, **servers) if servers else fleet.folder / "clusters"
        (folder / "west.yaml").unlink(missing_ok=True)
        return fleet.launch(role, "podgroup", clusters_dir=folder)

    first, _ = start("producer"), start("worker")
    listed, audit = lists(first), Audit(fleet.west)
    second = start("producer", east=fleet.west)
    assert wait_for_log(second, ANOTHER)["cluster"] == "east"
    wait_for(lambda: "a producer is refused the cluster east" in problems(fleet), "the problem")
    with Namespace(fleet.east) as another:
        is_served(another, "g")
    is_served(fleet.at_hub, "g")
    assert (lists(first, second), watched_by(first, "east")) == (listed, 2)

    fleet.client.flushall()
    becomes(lambda: fleet.client.hexists(f"{PREFIX}clusters", "east"), True)
    assert fleet.client.hget(f"{PREFIX}clusters", "east").decode() == fleet.east.cluster.identity()
    assert audit.requests("list", "watch") == []

    fleet.at_west.group("rebuilt", 1)
    fleet.stop(first)
    becomes(lambda: watched_by(second, "east"), 2)
    fleet.file("east").write_text(json.dumps(fleet.west.config(LIMITED)))
    fleet.at_west.expect_group("rebuilt", "Pending")
    becomes(lambda: problems(fleet), "")


def test_producers_with_other_controllers_serve_all_or_name_the_one_that_starves(fleet):
    def start(role, *names):
        return fleet.launch(
            role, ",".join(map(str, names)), clusters_dir=None, kubeconfig=kubeconfig
        )

    kubeconfig = fleet.write_kubeconfig(fleet.east.config(LIMITED))
    (other := fleet.folder / "other.py").write_text(
        Path(WIDGETS).read_text().replace('"widget"', '"other"')
    )
    start("producer", other)
    start("producer", WIDGETS)
    start("worker", WIDGETS)
    fleet.at_east.widget("w", value=1)
    wait_for(lambda: "widget gets no" in problems(fleet), "the problem")
    assert ["east", "degraded", "1/2"] in [
        line.split()[:3] for line in say(fleet, "status").splitlines()
    ]

    start("producer", WIDGETS, other)
    fleet.at_east.expect_widget("w", value=1)
    becomes(lambda: problems(fleet), "")
