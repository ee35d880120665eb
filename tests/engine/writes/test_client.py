"""`ctx.client()` reaches subresources, deletes, and changes only what its caller names."""

import pytest

from kubeshard import ApiError, Controller, Resource
from kubeshard.store.expectations.messages import DELETED
from tests.engine.writes.samples import API, container


class Widget(Resource, api=API):
    pass


class Pod(Resource, api="v1"):
    pass


class Job(Resource, api="batch/v1"):
    pass


class ReplicationController(Resource, api="v1"):
    pass


class Namespace(Resource, api="v1", namespaced=False):
    pass


widgets = Controller("client", Widget, owns=[Pod])
TEMPLATE = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container("a")]}}


@pytest.fixture
def ctx(one_pass, ns):
    ns.widget("w", routes=[{"name": "a", "port": 1}, {"name": "b", "port": 2}])
    with one_pass(widgets, f"{ns.name}/w") as context:
        yield context


def manifest(ns, name, **fields):
    return {"metadata": {"name": name, "namespace": ns.name}, **fields}


def test_writes_return_the_object_also_of_a_subresource(ctx, ns):
    client, kind, name = ctx.client(), ReplicationController, f"{ns.name}/r"
    created = client.create(kind, manifest(ns, "r", spec={"template": TEMPLATE}))
    assert created == client.get(kind, name)
    scale = client.patch(kind, name, {"spec": {"replicas": 2}}, subresource="scale")
    scale = client.replace(kind, scale | {"spec": {"replicas": 3}}, subresource="scale")
    assert scale == client.get(kind, name, subresource="scale")
    patched = client.patch(kind, name, {"status": {"replicas": 1}}, subresource="status")
    assert (patched["spec"]["replicas"], patched["status"]["replicas"]) == (3, 1)
    assert client.delete(kind, name)

    ns.pod("p")
    client.create(Pod, manifest(ns, "p"), subresource="eviction")
    assert ns.items("pods") == []
    with pytest.raises(ApiError, match="does not serve"):
        client.get(Widget, ctx.key.name, subresource="scale")


def test_delete_spares_a_namesake_and_leaves_no_orphans(ctx, ns):
    client, name = ctx.client(), f"{ns.name}/j"
    template = {"spec": TEMPLATE["spec"] | {"restartPolicy": "Never"}}
    job = client.create(Job, manifest(ns, "j", spec={"template": template}))
    assert not client.delete(Job, name, uid="earlier")
    assert client.delete(Job, name, uid=job["metadata"]["uid"])
    assert client.get(Job, name) is None  # by default it would wait to orphan its pods
    assert not client.delete(Job, name)


def test_the_key_waits_until_the_cache_shows_the_delete_of_its_object(ctx, one_pass, ns):
    ctx.client().delete(Widget, ctx.key.name)
    assert [each.state for each in one_pass.current.expectations.results.values()] == [DELETED]


def test_an_item_that_stays_in_a_patched_list_keeps_its_other_fields(ctx):
    def patch(*routes, **metadata):
        body = {"metadata": metadata, "spec": {"routes": routes}}
        return ctx.client().patch(Widget, ctx.key.name, body)

    stored = patch({"name": "b", "tls": True})
    assert stored["spec"]["routes"] == [{"name": "b", "port": 2, "tls": True}]
    with pytest.raises(TypeError, match=r"could lose fields.*resourceVersion"):
        patch({"name": "renamed"})
    seen = stored["metadata"]["resourceVersion"]
    assert patch({"name": "b"}, resourceVersion=seen)["spec"]["routes"] == [{"name": "b"}]


def test_what_would_be_ignored_is_refused(ctx, ns, one_pass):
    client, name, both = ctx.client(), ctx.key.name, {"spec": {"a": 1}, "status": {"a": 1}}
    for call, message in [
        (lambda: ctx.fetch(Namespace, f"shop/{ns.name}"), "in no namespace"),
        (lambda: client.delete(Namespace, f"shop/{ns.name}"), "in no namespace"),
        (lambda: next(client.list(Namespace, namespace="shop")), "in no namespace"),
        (lambda: client.patch(Widget, name, both), "only `patch_status`"),
        (lambda: client.patch(Widget, name, both, subresource="status"), "apart from its spec"),
        (lambda: client.patch(Widget, name, [{"op": "remove", "path": "/spec"}]), "a dictionary"),
        (lambda: client.get(Pod, name, subresource="log"), "use `ctx.api_client"),
        (lambda: client.get(Pod, name, subresource="../other"), "names no subresource"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
    assert one_pass.requests == []
