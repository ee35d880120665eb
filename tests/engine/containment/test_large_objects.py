"""Large objects take bounded memory, and hold up nobody else's."""

import json
import tracemalloc
from functools import cache

import pytest

from kubeshard import Controller, Resource, by_label
from kubeshard.api.resource import decode_head
from kubeshard.errors import DecodeError
from kubeshard.store import scripts
from kubeshard.store.inspection.overview import overview
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support import kubeclusters
from tests.support.bystanders import FRAGILE
from tests.support.commands import kubeshard
from tests.support.installation import logged
from tests.support.objects import becomes, container
from tests.support.passes import OnePass
from tests.support.redis_keys import PREFIX

LABELS = 20_000
# JSON writes each of these characters as six, so a pod is 1.4 MB in a listing but cheap to store.
PODS, VARIABLE = 60, "<" * 233_000
SCALED_CAP_MB = 200


class Owner(Resource, api="test.kubeshard.dev/v1", kind="Widget"):
    pass


class ConfigMap(Resource, api="v1"):
    data: dict[str, str] = {}  # noqa: RUF012


def workloads_in(site, ns):
    done = kubeshard("workloads", "--json", "-n", ns.name, redis_url=site.redis_server.url)
    return json.loads(done.stdout or "[]")


def test_a_template_with_very_many_labels_is_not_multiplied_by_its_replicas(ns, two):
    two.start_all(f"kubecluster,{FRAGILE}")
    metadata = {"labels": {f"l{number}": "" for number in range(LABELS)}}
    kubeclusters.create(ns, wait=False, Worker=kubeclusters.replicas(500, metadata=metadata))
    path = f"{ns.path('pods')}?fieldSelector=metadata.name=c-worker-0"
    wait_for(lambda: ns.server.call("GET", path)["items"], "the first large pod", 120)
    two.expect_others_to_carry_on(SCALED_CAP_MB)


def test_creating_large_objects_takes_several_passes_and_misses_none(ns, site):
    controller = Controller("owner", Owner, owns=[ConfigMap])
    owner = ns.widget("w")["metadata"]
    one_pass = OnePass(ns.server, site.redis_server.url, ns.server.kubeconfig)
    manifests = [{"metadata": {"name": f"m{n}"}, "data": {"k": "x" * 900_000}} for n in range(7)]
    results = []
    for _ in range(2):  # each pass gives all of them, including those that exist
        with one_pass(controller, f"{ns.name}/{owner['name']}") as ctx:
            done = ctx.create(ConfigMap, manifests)
            results.append((done, len(one_pass.writes), one_pass.current.schedule.delay == 0))
    assert results == [(False, 5, True), (True, 2, False)]


def test_a_worker_gives_only_a_few_threads_to_large_objects(ns, two, tmp_path):
    (gate := tmp_path / "gate").touch()
    _, worker = two.start_all(FRAGILE)
    names = [f"large{index}" for index in range(13)]  # enough to fill a cluster's threads
    for name in names:
        ns.widget(name, value=1, ballast="x" * 1_100_000, blockedBy=str(gate))
    two.expect_others_to_carry_on()
    two.bystanders[1].widget("large", value=1, ballast="x" * 1_100_000)
    two.bystanders[1].expect_widget("large", value=1)
    assert sum(each["key"].startswith(ns.name) for each in logged(worker, "^pass$")) == 3
    gate.unlink()
    for name in names:
        ns.expect_widget(name, value=1)
    ns.delete("widgets", *names)
    becomes(lambda: two.client.keys(f"{PREFIX}large_bytes:main*"), [])


def test_a_key_whose_objects_are_too_large_together_is_refused_unread(ns, site, monkeypatch):
    for module in ("store.workqueue.messages", "reconcile.snapshot"):
        monkeypatch.setattr(f"kubeshard.{module}.LARGEST_KEY_BYTES", 500_000)
    monkeypatch.setattr("kubeshard.store.connection.bundle", cache(scripts.bundle.__wrapped__))
    monkeypatch.setattr(scripts, "_linked", scripts._linked.__wrapped__)
    controller = Controller("reader", Owner, watches={ConfigMap: by_label("widget")})
    ns.widget("w")
    for name in "abc":
        ns.create("configmaps", name, {"labels": {"widget": "w"}}, data={"k": "x" * 200_000})
    with OnePass(ns.server, site.redis_server.url)(controller, f"{ns.name}/w") as ctx:
        with pytest.raises(
            DecodeError, match=r"take 600,\d+ bytes .* limit for one key is 500,000"
        ):
            ctx.related(ConfigMap)
        assert ctx.count(ConfigMap) == 3


def test_listings_of_huge_pods_take_bounded_memory(ns, two):
    huge = container() | {"env": [{"name": "A", "value": VARIABLE}]}
    names = [f"p{index:03}" for index in range(PODS)]
    for name in names:
        ns.pod(name, containers=[huge])
    for role in ("producer", "worker"):
        two.launch(role, f"workloads,{FRAGILE}", ready=False)
    two.expect_others_to_carry_on()
    becomes(lambda: sum(row["pods"] for row in workloads_in(two, ns)), PODS, timeout=120)
    two.expect_others_to_carry_on(SCALED_CAP_MB)

    tracemalloc.start()
    pages = ns.server.cluster.pages(ns.path("pods"), {})  # as `client.list` and the commands do
    listed = [decode_head(item).metadata.name for page in pages for item in page.items]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (listed, peak < 50e6) == (names, True)


def test_an_object_past_the_limit_of_a_view_fails_alone_until_it_shrinks(ns, two):
    _, worker = two.start_all(FRAGILE)
    ns.widget("w", value=1, ballast="x" * (1 << 20))
    ns.expect_widget("w", value=1)
    ns.patch("widgets", "w", spec={"value": 2, "ballast": "x" * 1_400_000})
    ns.widget("new", value=1, ballast="x" * 1_400_000)
    becomes(
        lambda: {k.name for k in overview(two.store).failing_keys},
        {f"{ns.name}/{n}" for n in ("w", "new")},
    )
    for command in (["status"], ["explain", "fragile", f"{ns.name}/w"]):
        shown = kubeshard(*command, redis_url=two.redis_server.url).stdout
        assert f"Widget {ns.name}/w does not fit the view of fragile: it takes 1,400," in shown
        assert "the limit is 1,310,720" in shown
    assert len(two.dump()) < 200_000
    two.expect_others_to_carry_on()
    ns.patch("widgets", "w", spec={"ballast": None})
    ns.expect_widget("w", value=2)
    assert not logged(worker, "^gone$")


def test_an_owner_past_the_limit_of_its_view_is_read_live(ns, site):
    labels, path = {"app": "a"}, f"/apis/apps/v1/namespaces/{ns.name}/replicasets"
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container()]}}
    ballast = {"apiVersion": "v1", "kind": "Other", "name": "x" * 1_400_000, "uid": "1"}
    body = {
        "metadata": {"name": "large", "ownerReferences": [ballast]},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    uid = ns.server.call("POST", path, body)["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "large", "uid": uid}
    producer = site.launch("producer", "workloads")
    assert logged(producer, f"ReplicaSet {ns.name}/large does not fit")
    site.launch("worker", "workloads")
    ns.pod("p", metadata={"ownerReferences": [owner | {"controller": True}]})
    becomes(lambda: [row["owner"]["name"] for row in workloads_in(site, ns)], ["large"])
    ns.server.call("DELETE", f"{path}/large")
