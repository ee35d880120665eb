"""Replication between three real API servers."""

import json
import subprocess
from base64 import b64decode, b64encode
from hashlib import sha256

import msgspec
import pytest

from kubeshard import Key
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers.controllers.replication import names
from tests.engine.fleet.conftest import PUBLISH
from tests.support.hub import copies, path_of
from tests.support.installation import metric, wait_for_log
from tests.support.objects import WIDGET_CRD, becomes
from tests.support.proxy import Proxy
from tests.support.redis_keys import PREFIX
from tests.support.servers import WRITES, Audit

WIDGETS = "widgets.test.kubeshard.dev"
DEPTH = 9_999  # Go's decoders allow 10,000 levels


def expect_copies(fleet, *expected):
    becomes(lambda: sorted(copies(fleet.hub)), sorted(expected))
    return copies(fleet.hub)


def content(fleet, name, field):
    return copies(fleet.hub).get(name, {}).get("spec", {}).get("object", {}).get(field)


def test_an_objects_whole_life_reaches_the_hub(fleet):
    fleet.start_all("replication", workers=2)
    east = fleet.at_east
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u"}]
    annotations = {"note": "kept", "kubectl.kubernetes.io/last-applied-configuration": "{}"}
    metadata = {"annotations": annotations, "ownerReferences": owners, "finalizers": ["a.b/c"]}
    spec = {"nothing": None, "ratio": 0.5, "big": 2**62}
    source = east.create("widgets", "w", fleet.labelled() | metadata, spec=spec)
    publication = fleet.publish(fleet.east, WIDGETS, "widgets")
    publication.expect_ready(1)
    publication.expect()
    [copy] = expect_copies(fleet, "east/w").values()
    stored = publication.get()
    key = fleet.east.call("GET", "/api/v1/namespaces/kcp-system/secrets/widgets")["data"]["key"]
    assert len(b64decode(key)) == 43
    assert stored["spec"]["identity"] == {
        "secretRef": {"namespace": "kcp-system", "name": "widgets"}
    }
    assert stored["metadata"]["annotations"]["cache.kcp.io/resource-kind"] == "Widget"
    assert copy["metadata"]["annotations"] == {
        "cache.kcp.io/original-resource-version": source["metadata"]["resourceVersion"],
        "cache.kcp.io/original-resource-UID": source["metadata"]["uid"],
        "cache.kcp.io/original-api-version": "test.kubeshard.dev/v1",
        "kubeshard.dev/identity-hash": sha256(b64decode(key)).hexdigest(),
    }
    assert not {"ownerReferences", "finalizers"} & copy["metadata"].keys()
    assert copy["spec"]["source"]["ownerReferences"] == owners
    kept = ("name", "namespace", "labels", "generation", "creationTimestamp")
    assert copy["spec"]["object"] == source | {
        "metadata": {name: source["metadata"][name] for name in kept}
        | {"annotations": {"note": "kept"}}
    }

    east.patch("widgets", "w", spec={"ratio": None})
    becomes(lambda: content(fleet, "east/w", "spec"), {"nothing": None, "big": 2**62})
    east.set_status("widgets", "w", value=3)
    becomes(lambda: content(fleet, "east/w", "status"), {"value": 3})
    east.patch("widgets", "w", metadata={"labels": {"test": None}})
    expect_copies(fleet)
    east.patch("widgets", "w", metadata=fleet.labelled())
    expect_copies(fleet, "east/w")
    east.delete("widgets", "w")
    wait_for(lambda: "deletionTimestamp" in content(fleet, "east/w", "metadata"), "the deletion")
    east.patch("widgets", "w", metadata={"finalizers": None})
    expect_copies(fleet)
    publication.expect_ready(0)


def test_namesakes_stay_apart_and_the_hub_can_be_a_source(fleet):
    for ns in (fleet.at_hub, fleet.at_east, fleet.at_west):
        ns.create("configmaps", "same", fleet.labelled(), data={"from": ns.server.name})
        fleet.publish(ns.server)
    fleet.at_hub.create("configmaps", "ours", fleet.labelled(**{names.INSTALLATION: "other"}))
    fleet.start_all("replication")
    found = expect_copies(fleet, "hub/same", "east/same", "west/same")
    assert {name: copy["spec"]["object"]["data"]["from"] for name, copy in found.items()} == {
        f"{name}/same": name for name in ("hub", "east", "west")
    }


def test_an_edited_or_deleted_copy_is_repaired_and_a_foreign_object_is_not_touched(fleet):
    fleet.start_all("replication")
    fleet.at_east.create("configmaps", "c", fleet.labelled(), data={"a": "1"})
    publication = fleet.publish(fleet.east)
    path = path_of(expect_copies(fleet, "east/c")["east/c"])
    edit = {"metadata": {"labels": {"team": "x"}}, "spec": {"object": {"data": {"b": "2"}}}}
    fleet.hub.call("PATCH", path, edit)
    becomes(lambda: content(fleet, "east/c", "data"), {"a": "1"})
    assert fleet.hub.call("GET", path)["metadata"]["labels"]["team"] == "x"
    fleet.hub.call("DELETE", path)
    expect_copies(fleet, "east/c")

    foreign = fleet.hub.call(
        "PATCH", path, {"metadata": {"labels": {names.INSTALLATION: "theirs"}}}
    )
    publication.expect(Synced="Conflict")
    fleet.at_east.create("configmaps", "d", fleet.labelled())
    publication.expect_ready(2, 1)
    publication.delete()
    assert copies(fleet.hub) == {"east/c": foreign}


def test_expressions_and_names_both_apply_and_every_edit_takes_effect(fleet):
    fleet.start_all("replication")
    for name, tier in (("a", "web"), ("b", "web"), ("c", "db")):
        fleet.at_east.create("configmaps", name, fleet.labelled(tier=tier))
    fleet.at_east.create("widgets", "a", fleet.labelled())

    def selector(operator):
        expression = {"key": "tier", "operator": operator, "values": ["db"]}
        return {"matchLabels": fleet.labelled()["labels"], "matchExpressions": [expression]}

    publication = fleet.publish(fleet.east, labelSelector=selector("NotIn"), names=["a", "c", "x"])
    publication.expect_ready(1)
    expect_copies(fleet, "east/a")
    publication.edit(spec={"names": None})
    before = expect_copies(fleet, "east/a", "east/b")
    publication.edit(spec={"labelSelector": selector("Like")})
    publication.expect(ResourceValid="InvalidSelector")
    fleet.at_east.patch("configmaps", "a", data={"changed": "while paused"})
    fleet.wait_until_idle()
    assert copies(fleet.hub) == before
    publication.edit(spec={"labelSelector": selector("In")})
    expect_copies(fleet, "east/c")
    spec = {
        "resource": "widgets",
        "group": "test.kubeshard.dev",
        "labelSelector": selector("NotIn"),
    }
    publication.edit(spec=spec)
    assert expect_copies(fleet, "east/a")["east/a"]["spec"]["source"]["kind"] == "Widget"
    publication.delete()
    assert copies(fleet.hub) == {}
    becomes(lambda: fleet.client.keys(f"{PREFIX}state:*"), [])


def test_a_second_publication_is_a_duplicate_until_the_first_has_gone(fleet):
    fleet.start_all("replication")
    for name in "ab":
        fleet.at_east.create("configmaps", name, fleet.labelled())
    first = fleet.publish(fleet.east, name="first", names=["a"])
    second = fleet.publish(fleet.east, name="second", version="v1")
    second.expect(ResourceValid="Duplicate")
    expect_copies(fleet, "east/a")
    first.delete()
    second.expect_ready(2)
    second.expect()
    second.edit(
        metadata={"finalizers": ["example.com/theirs", *second.get()["metadata"]["finalizers"]]}
    )
    fleet.east.call("DELETE", second.path)
    becomes(lambda: second.get()["metadata"]["finalizers"], ["example.com/theirs"])
    assert (second.get()["status"]["phase"], copies(fleet.hub)) == ("Deleted", {})


@pytest.mark.parametrize(
    ("resource", "reason", "cause"),
    [
        ("gone.example.com", "ResourceNotFound", "does not serve gone.example.com"),
        ("limitranges", "NotPermitted", "403"),
        ("bindings", "NotPermitted", "lets nobody watch bindings"),
        ("secrets", "NotPermitted", "PUBLISH does not allow"),
    ],
)
def test_a_resource_that_cannot_be_published_says_why_and_can_be_deleted(
    fleet, resource, reason, cause
):
    fleet.start_all("replication")
    publication = fleet.publish(fleet.east, resource)
    publication.expect(ResourceValid=reason)
    assert cause in publication.get()["status"]["conditions"][0]["message"]
    publication.delete()


def test_a_permission_that_only_the_producer_lacks_is_reported(fleet):
    with Proxy(fleet.east) as proxy:
        proxy.fail("/configmaps", 403)
        behind = fleet.write_kubeconfig(
            fleet.hub.config(LIMITED), fleet.east.config(LIMITED, proxy.port)
        )
        fleet.launch("producer", "replication", clusters_dir=None, kubeconfig=behind, contexts="*")
        fleet.launch("worker", "replication")
        publication = fleet.publish(fleet.east)
        publication.expect(Synced="SourceUnavailable")
        assert "answered 403" in json.dumps(publication.get())
        proxy.fail(None)
        publication.expect_ready(0)
        publication.expect()


def test_an_oversized_object_is_named_but_not_copied(fleet):
    fleet.start_all("replication")
    fleet.at_east.create("widgets", "big", fleet.labelled(), spec={"text": "x" * (1 << 20)})
    publication = fleet.publish(fleet.east, WIDGETS)
    publication.expect(Synced="TooLarge")
    assert copies(fleet.hub)["east/big"]["spec"].keys() == {"source", "omitted"}
    fleet.at_east.patch("widgets", "big", spec={"text": "x"})
    publication.expect()
    assert content(fleet, "east/big", "spec") == {"text": "x"}


def test_an_object_that_only_the_hub_finds_too_large_is_named_but_not_copied(fleet):
    """Go spells `<` in six bytes, and a copy is nested deeper than its original."""
    fleet.start_all("replication")
    fleet.at_east.create("configmaps", "escaped", fleet.labelled(), data={"a": "<" * 300_000})
    fleet.at_east.create("configmaps", "more", fleet.labelled(), data={"a": "<" * 900_000})
    head = json.dumps({"apiVersion": "test.kubeshard.dev/v1", "kind": "Widget"})[:-1]
    metadata = json.dumps({"name": "deep", **fleet.labelled()})
    body = f'{head}, "metadata": {metadata}, "spec": {"[" * DEPTH}{"]" * DEPTH}}}'
    fleet.east.cluster.request("POST", fleet.at_east.path("widgets"), msgspec.Raw(body.encode()))
    try:
        for resource, count in (("configmaps", 2), (WIDGETS, 1)):
            publication = fleet.publish(fleet.east, resource)
            publication.expect(Synced="TooLarge")
            publication.expect_ready(count)
        found = {name: copy["spec"].get("omitted") for name, copy in copies(fleet.hub).items()}
        assert found == dict.fromkeys(["east/escaped", "east/more", "east/deep"], "TooLarge")
    finally:
        fleet.east.cluster.request("DELETE", fleet.at_east.path("widgets", "deep"))


def test_a_crd_that_arrives_later_in_another_cluster_and_then_goes(fleet):
    fleet.start_all("replication")
    fleet.at_east.create("widgets", "w", fleet.labelled())
    _, late = (fleet.publish(server, WIDGETS) for server in (fleet.east, fleet.west))
    late.expect(ResourceValid="ResourceNotFound")
    fleet.west.install_crds(WIDGET_CRD)
    fleet.at_west.create("widgets", "w", fleet.labelled())
    expect_copies(fleet, "east/w", "west/w")
    fleet.west.kubectl("delete", "crd", WIDGETS)
    late.edit(metadata={"annotations": {"look": "now"}})
    late.expect(ResourceValid="ResourceNotFound")
    expect_copies(fleet, "east/w")


def test_a_source_that_is_down_across_a_flush_loses_no_copy_and_nothing_is_rewritten(fleet):
    for ns in (fleet.at_east, fleet.at_west):
        ns.create("configmaps", "c", fleet.labelled())
    publications = [fleet.publish(server) for server in (fleet.east, fleet.west)]
    children = fleet.start_all("replication")
    for publication in publications:
        publication.expect_ready(1)
    before, audit = copies(fleet.hub), Audit(fleet.hub)
    fleet.stop(*children)
    with Proxy(fleet.west) as proxy:
        fleet.file("west").write_text(json.dumps(fleet.west.config(LIMITED, proxy.port)))
        proxy.refusing = True
        fleet.client.flushall()
        _, worker = fleet.start_all("replication")
        becomes(lambda: metric(worker, "kubeshard_cluster_parked", cluster="west"), 1)
        # Its keys run once it has said which cluster it is, though nothing of it can be listed.
        proxy.fail(r"^(?!GET /(livez|readyz|api/v1/namespaces/kube-system))")
        proxy.refusing = False
        wait_for(
            lambda: (
                metric(worker, "controller_runtime_reconcile_total", controller="replication-copy")
                >= 3
            ),
            "the passes",
        )
        fleet.wait_until_idle()
        assert copies(fleet.hub) == before
        proxy.fail(None)
        fleet.at_west.create("configmaps", "later", fleet.labelled())
        expect_copies(fleet, "east/c", "west/c", "west/later")
    assert len(audit.requests(*WRITES, resource="cachedobjects")) == 1


def test_what_goes_while_its_watch_has_lapsed_is_swept(fleet):
    for name in "ab":
        fleet.at_east.create("configmaps", name, fleet.labelled())
    children = fleet.start_all("replication")
    fleet.publish(fleet.east).expect_ready(2)
    fleet.stop(*children)
    fleet.at_east.delete("configmaps", "a")
    fleet.client.delete(*fleet.client.keys(f"{PREFIX}subscri*"), f"{PREFIX}none")
    scopes = fleet.client.hkeys(f"{PREFIX}asked_scopes")
    fleet.client.zadd(f"{PREFIX}unused_scopes", dict.fromkeys(scopes, 1))
    fleet.launch("producer", "replication")
    assert not fleet.client.exists(f"{PREFIX}requests")
    fleet.launch("worker", "replication")
    enqueue(fleet.store, [Key("east", "replication", "configmaps")])
    expect_copies(fleet, "east/b")


def test_with_the_hub_down_a_deletion_waits_and_says_so(fleet):
    fleet.start_all("replication")
    fleet.at_east.create("configmaps", "c", fleet.labelled())
    publication = fleet.publish(fleet.east)
    publication.expect_ready(1)
    fleet.hub.stop()
    try:
        fleet.east.call("DELETE", publication.path)
        publication.expect(ResourceValid="Deleting", Synced="HubUnavailable")
    finally:
        fleet.hub.start()
    wait_for(lambda: publication.get() is None, "the deletion")
    assert copies(fleet.hub) == {}


def test_a_changed_identity_or_a_foreign_hub_namespace_pauses_and_keeps_the_copies(fleet):
    fleet.start_all("replication")
    fleet.at_east.create("configmaps", "c", fleet.labelled())
    publication = fleet.publish(fleet.east, name="marked")
    publication.expect_ready(1)
    secret = "/api/v1/namespaces/kcp-system/secrets/marked"
    namespace = f"/api/v1/namespaces/{names.hub_namespace('east')}"
    label = {"labels": {names.SOURCE_UID: "another"}}
    for server, path, fault, trouble in [
        (
            fleet.east,
            secret,
            {"data": {"key": "eA=="}},
            {"IdentityValid": "IdentityVerificationFailed"},
        ),
        (fleet.hub, namespace, {"metadata": label}, {"Synced": "Conflict"}),
    ]:
        good, before = server.call("GET", path), copies(fleet.hub)
        server.call("PATCH", path, fault)
        publication.edit(metadata={"annotations": {"look": path}})
        publication.expect(**trouble)
        fleet.at_east.patch("configmaps", "c", data={"at": path})
        fleet.wait_until_idle()
        assert copies(fleet.hub) == before
        server.call(
            "PATCH",
            path,
            {"data": good.get("data"), "metadata": {"labels": good["metadata"]["labels"]}},
        )
        publication.edit(metadata={"annotations": {"look": None}})
        becomes(lambda: content(fleet, "east/c", "data"), {"at": path})
    publication.edit(spec={"identity": {"secretRef": {"namespace": "kube-system"}}})
    publication.expect(IdentityValid="IdentityVerificationFailed")


def test_withdrawing_an_allowance_or_forcing_a_publication_away_removes_the_copies(fleet):
    for ns in (fleet.at_east, fleet.at_west):
        ns.create("configmaps", "c", fleet.labelled())
    east, west = (fleet.publish(server) for server in (fleet.east, fleet.west))
    children = fleet.start_all("replication")
    expect_copies(fleet, "east/c", "west/c")
    fleet.stop(*children)
    west.edit(metadata={"finalizers": None})
    west.delete()
    fleet.start_all("replication", publish="w*:configmaps")
    east.expect(ResourceValid="NotPermitted")
    expect_copies(fleet)


@pytest.mark.parametrize("mode", ["metadata", "full"])
def test_no_secret_value_enters_redis_or_a_log(fleet, mode):
    value, east = "correct-horse-battery", fleet.at_east
    encoded = b64encode(value.encode()).decode()
    metadata = fleet.labelled() | {"annotations": {"applied": value}}
    east.create("secrets", "s", metadata, data={"password": encoded})
    account = fleet.labelled() | {"annotations": {"kubernetes.io/service-account.name": "a"}}
    east.create("secrets", "token", account, type="kubernetes.io/service-account-token")
    fleet.variables["KUBESHARD_LOG_LEVEL"] = "debug"
    children = fleet.start_all("replication", publish=f"{PUBLISH},secrets={mode}")
    publication = fleet.publish(fleet.east, "secrets", labelSelector={})
    publication.expect_ready(1)
    copy = expect_copies(fleet, "east/s")["east/s"]
    assert [each in json.dumps(copy) for each in (value, encoded)] == [mode == "full"] * 2
    if mode == "full":
        fleet.hub.call("PATCH", path_of(copy), {"spec": {"object": {"data": {"password": "eA=="}}}})
        becomes(lambda: content(fleet, "east/s", "data"), {"password": encoded})
        # A rule whose message quotes the value, as a validating webhook's may.
        rule = {"rule": "!has(self.spec.source)", "message": f"refused {encoded}"}
        crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/cachedobjects.kubeshard.dev"
        versions = fleet.hub.call("GET", crd)["spec"]["versions"]
        strict = json.loads(json.dumps(versions))
        strict[0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = [rule]
        fleet.hub.call("PATCH", crd, {"spec": {"versions": strict}})
        try:

            def refused():
                east.create("secrets", f"t{len(east.items('secrets'))}", data={"password": encoded})
                return publication.failed_conditions()

            wait_for(refused, "the refusal")
            wait_for(lambda: fleet.client.keys("rq:results:*"), "the failed job")
            wait_for_log(children[1], "answered 422")
        finally:
            fleet.hub.call("PATCH", crd, {"spec": {"versions": versions}})
    everything = fleet.dump().decode("latin-1") + "".join(child.output() for child in children)
    assert value not in everything
    assert encoded not in everything + json.dumps(publication.get())


def test_the_copies_command_lists_filters_and_purges(fleet):
    def run(*arguments, answer="", succeeds=True):
        settings = environment(clusters_dir=fleet.folder / "clusters", hub="hub")
        command = [*KUBESHARD, "copies", *arguments]
        done = subprocess.run(command, env=settings, input=answer, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stderr
        return done.stdout if succeeds else done.stderr

    def rows(*arguments):
        return [line.split()[:3:2] for line in run(*arguments).splitlines()[1:]]

    original = fleet.at_east.create("configmaps", "a", fleet.labelled(tier="web"), data={"k": "v"})
    fleet.at_west.create("configmaps", "b", fleet.labelled())
    fleet.at_east.create("widgets", "w", fleet.labelled())
    for server, resource in (
        (fleet.east, "configmaps"),
        (fleet.west, "configmaps"),
        (fleet.east, WIDGETS),
    ):
        fleet.publish(server, resource)
    children = fleet.start_all("replication")
    expect_copies(fleet, "east/a", "west/b", "east/w")
    fleet.stop(*children)
    assert (
        rows("cm") == rows("configmaps", "-n", fleet.at_hub.name) == [["east", "a"], ["west", "b"]]
    )
    assert (rows("cm", "--cluster", "west"), rows("cm", "-n", "other")) == ([["west", "b"]], [])
    assert rows(WIDGETS) == [["east", "w"]]
    del original["metadata"]["managedFields"]
    assert json.loads(run("cm", "-l", "tier", "--json")) == [
        {"cluster": "east", "object": original}
    ]
    assert "--selector is not valid" in run("cm", "-l", "a b", succeeds=False)
    assert "Delete 2 copies of east" in run("--purge", "east", answer="n\n", succeeds=False)
    assert len(copies(fleet.hub)) == 3
    assert "Deleted 2" in run("--purge", "east", answer="y\n")
    assert list(copies(fleet.hub)) == ["west/b"]
