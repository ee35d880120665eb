"""Ownership in running processes: many namespaces, a selector, and generated names."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from kubeshard.store import keys
from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.writes.samples import ANYTHING, crd
from tests.support.installation import Installation, wait_for_log
from tests.support.objects import Namespace, becomes
from tests.support.proxy import Proxy
from tests.support.servers import Audit

CONTROLLERS = """
from kubeshard import Controller, Fields, FullMetadata, Resource

class Spec(Fields):
    namespaces: tuple[str, ...] = ()
    value: int = 0
    official: bool = False

class Fan(Resource, api="test.kubeshard.dev/v1", namespaced=False):
    spec: Spec

class Widget(Resource, api="test.kubeshard.dev/v1"):
    metadata: FullMetadata
    spec: Spec

class Secret(Resource, api="v1"):
    pass

class ConfigMap(Resource, api="v1"):
    pass

fans = Controller("fan", Fan, owns=[Secret], selector="mine")

@fans.reconcile
def copy(fan, ctx):
    places = ({"name": fan.metadata.name, "namespace": each} for each in fan.spec.namespaces)
    ctx.apply(Secret, ({"metadata": each, "stringData": {"a": "b"}} for each in places))
    ctx.prune(Secret)

widgets = Controller("maker", Widget, owns=[ConfigMap], selector="mine", finalizer="a.dev/maker")

@widgets.reconcile
def make(widget, ctx):
    missing = widget.spec.value - ctx.count(ConfigMap)
    ctx.create(ConfigMap, [{"metadata": {"generateName": "made-"}}] * missing)
    if missing < 0:
        ctx.client().delete(ConfigMap, ctx.one(ConfigMap).metadata.full_name)
    ctx.log.info(f"{widget.metadata.name} lacks {missing} of {widget.spec.value}")
    if widget.spec.official:
        from kubernetes.client import CoreV1Api

        CoreV1Api(ctx.api_client()).read_namespace(widget.metadata.namespace)
        ctx.log.info("the official client has read")

@widgets.finalize
def finalize(widget, ctx):
    ctx.delete(ctx.related(ConfigMap))
"""
FANS = "/apis/test.kubeshard.dev/v1/fans"
MINE = {"labels": {"mine": "yes"}}


@pytest.fixture(scope="module")
def running(cluster, tmp_path_factory):
    cluster.install_crds(json.dumps(crd("Fan", "fans", ANYTHING, scope="Cluster")))
    (file := tmp_path_factory.mktemp("ownership") / "owners.py").write_text(CONTROLLERS)
    with Proxy(cluster) as proxy, Installation(cluster) as site:
        site.proxy = proxy
        site.start_worker = lambda: site.launch("worker", file, kubeconfig=site.through(proxy))
        site.producer = site.launch("producer", file, kubeconfig=site.through(proxy))
        site.worker = site.start_worker()
        yield site
    cluster.call(
        "DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/fans.test.kubeshard.dev"
    )


def fan(cluster, name, namespaces, **metadata):
    head = {"apiVersion": "test.kubeshard.dev/v1", "kind": "Fan"}
    spec = {"namespaces": [each.name for each in namespaces]}
    cluster.call("POST", FANS, head | {"metadata": {"name": name, **metadata}, "spec": spec})


def test_a_bad_namespace_holds_up_neither_the_copies_in_others_nor_their_pruning(running, cluster):
    with ExitStack() as stack:
        spaces = [stack.enter_context(Namespace(cluster)) for _ in range(5)]
        taken, ending, *good = spaces
        theirs = taken.create("secrets", "copy")
        cluster.call("DELETE", f"/api/v1/namespaces/{ending.name}")
        fan(cluster, "not-selected", spaces)
        fan(cluster, "copy", spaces, **MINE)

        def counts():
            return [len(each.items("secrets")) for each in good]

        becomes(counts, [1, 1, 1])
        wait_for_log(running.worker, f"Secret {taken.name}/copy .* is not owned")
        spec = {"namespaces": [each.name for each in spaces[:-1]]}
        cluster.call("PATCH", f"{FANS}/copy", {"spec": spec})
        becomes(counts, [1, 1, 0])
        assert taken.items("secrets")[0]["metadata"] == theirs["metadata"]

        taken.delete("secrets", "copy")
        cluster.call("PATCH", f"{FANS}/copy", {"spec": {"value": 1}})
        becomes(lambda: [each["data"] for each in taken.items("secrets")], [{"a": "Yg=="}])
        running.wait_until_idle()
        running.settle()  # so the namespace that is being deleted fails no pass
        cluster.call("DELETE", FANS)


def test_a_create_that_meets_a_conflict_is_not_awaited_as_if_it_might_still_land(running, ns):
    """That happens when somebody else's object of the same name has just been deleted."""
    conflict = {"kind": "Status", "code": 409, "reason": "Conflict", "message": "modified"}
    running.proxy.fail("^PATCH .*/secrets/", 409, json.dumps(conflict).encode())
    fan(running.server, "conflict", [ns], **MINE)
    wait_for(lambda: running.proxy.failed >= 5, "retries")
    running.proxy.fail(None)
    becomes(lambda: len(ns.items("secrets")), 1)
    running.server.call("DELETE", FANS)


def test_an_object_that_is_no_longer_selected_is_left_alone_but_still_finalized(running, ns):
    ns.create("widgets", "w", MINE, spec={"value": 1})
    wait_for_log(running.worker, "^w lacks 0 of 1")
    ns.patch("widgets", "w", metadata={"labels": None}, spec={"value": 2})
    running.settle()
    assert len(ns.items("configmaps")) == 1
    ns.delete("widgets", "w")
    becomes(lambda: (ns.items("widgets"), ns.items("configmaps")), ([], []))


def test_a_write_is_made_once_if_the_reply_is_lost_or_the_worker_dies(running, ns):
    """The creates have generated names, and the delete goes through `ctx.client()`."""
    audit, proxy, watch = Audit(running.server), running.proxy, "^GET /api/v1/configmaps"

    def requests(verb):
        return len(audit.requests(verb, resource="configmaps", namespace=ns.name))

    def let_the_cache_catch_up_after(reads, value):
        wait_for(lambda: requests("get") >= reads, "a read of what has become of the write")
        wait_for(lambda: not running.client.exists(keys.LEASES.name()), "that pass to end")
        proxy.release()
        wait_for_log(running.worker, f"^g lacks 0 of {value}")

    running.settle()
    proxy.hold(watch)
    proxy.lose_next_answer("^POST .*/configmaps")
    ns.create("widgets", "g", MINE, spec={"value": 1})
    let_the_cache_catch_up_after(reads=1, value=1)

    proxy.hold(f"{watch}|^POST .*/configmaps")
    ns.patch("widgets", "g", spec={"value": 2})
    wait_for(lambda: len(ns.items("configmaps")) == 2, "the create")
    running.worker.kill()
    running.worker = running.start_worker()
    let_the_cache_catch_up_after(reads=2, value=2)

    proxy.hold(watch)
    proxy.lose_next_answer("^DELETE .*/configmaps")
    ns.patch("widgets", "g", spec={"value": 1})
    let_the_cache_catch_up_after(reads=3, value=1)
    assert (proxy.lost, requests("create"), requests("delete")) == (2, 2, 1)
    ns.delete("widgets", "g")
    becomes(lambda: ns.items("widgets"), [])


def test_only_a_worker_that_uses_the_official_client_imports_it(running, ns):
    def has_imported_it(child):
        """The package's first import loads pydantic's compiled library."""
        return "pydantic_core" in Path(f"/proc/{child.process.pid}/maps").read_text()

    ns.create("widgets", "o", MINE, spec={"value": 1})
    wait_for_log(running.worker, "^o lacks 0 of 1")
    assert not has_imported_it(running.worker)
    ns.patch("widgets", "o", spec={"official": True})
    wait_for_log(running.worker, "the official client has read")
    assert has_imported_it(running.worker)
    assert not has_imported_it(running.producer)
    ns.delete("widgets", "o")
    becomes(lambda: ns.items("widgets"), [])
