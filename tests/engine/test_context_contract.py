"""`FakeContext` does and refuses what the real `Context` does. Each test runs against both."""

import time
from contextlib import contextmanager

import msgspec
import pytest
from msgspec.structs import replace

from kubeshard import (
    ApiError,
    Context,
    Controller,
    Fields,
    FullMetadata,
    KubeshardError,
    Resource,
    by_label,
    field,
)
from kubeshard.testing import FakeContext
from tests.support.objects import container
from tests.support.passes import OnePass


class Item(Fields):
    name: str
    size: int = 0


class Spec(Fields):
    items: tuple[Item, ...] = ()


class Status(Fields):
    count: int | None = None


class Widget(Resource, api="test.kubeshard.dev/v1"):
    metadata: FullMetadata
    spec: Spec = field(default_factory=Spec)
    status: Status = field(default_factory=Status)


class ConfigMap(Resource, api="v1"):
    data: dict[str, str]


class Secret(Resource, api="v1"):
    pass


class Pod(Resource, api="v1"):
    pass


class Service(Resource, api="v1"):
    pass


class Node(Resource, api="v1"):
    pass


class Note(msgspec.Struct):
    text: str


widgets = Controller(
    "contract",
    Widget,
    owns=[ConfigMap, Secret],
    watches={Pod: by_label("widget")},
    asks=[Service],
    record=Note,
    finalizer="example.com/contract",
)
SPEC = {"items": [{"name": "a", "size": 1, "undeclared": "kept"}]}


class Real:
    def __init__(self, site, ns):
        self.namespace, self._one_pass = ns.name, OnePass(ns.server, site.redis_server.url)
        ns.widget("w", **SPEC)
        ns.create("pods", "p", {"labels": {"widget": "w"}}, spec={"containers": [container()]})

    def next_pass(self):
        return self._one_pass(widgets, f"{self.namespace}/w")


class Fake:
    namespace = "shop"

    def __init__(self):
        self._ctx = ctx = FakeContext("shop/w", widgets)
        ctx.add(Widget, {"metadata": {"name": "w"}, "spec": SPEC})
        ctx.add(Pod, {"metadata": {"name": "p", "namespace": "shop"}})

    @contextmanager
    def next_pass(self):
        self._ctx.next_pass()
        yield self._ctx


@pytest.fixture(params=["real", "fake"])
def world(request):
    if request.param == "fake":
        return Fake()
    return Real(request.getfixturevalue("site"), request.getfixturevalue("ns"))


def config(name, value="1"):
    return {"metadata": {"name": name}, "data": {"value": value}}


def test_the_fake_has_every_call():
    ctx = FakeContext()
    assert [name for name in vars(Context) if not hasattr(ctx, name)] == []


def test_reads(world):
    with world.next_pass() as ctx:
        assert [pod.metadata.name for pod in ctx.related(Pod)] == ["p"]
        assert (ctx.count(Pod), ctx.count(ConfigMap), ctx.one(Pod, "other")) == (1, 0, None)
        assert ctx.fetch(Widget, ctx.key.name).spec == ctx.one(Widget).spec
        assert ctx.fetch(Pod, f"{world.namespace}/other") is None
        assert ctx.client().get(Node, "none") is None
        assert ctx.watch(Service, names=[]).all() == []
        assert ctx.recall(Note) is None
        assert ctx.recall_all(Note) == {}
        assert abs(ctx.now() - time.time()) < 5
        assert 0 < ctx.time_left <= ctx.time_limit == 60
        assert ctx.clusters == [ctx.key.cluster]


def test_a_patch_changes_only_what_it_names_and_only_once(world):
    for is_first in (True, False):
        with world.next_pass() as ctx:
            widget = ctx.one(Widget)
            items = tuple(replace(each, size=2) for each in widget.spec.items)
            assert ctx.patch(widget, spec=Spec(items=items)) == is_first
            assert ctx.patch_status(widget, count=0) == is_first
            assert ctx.one(Widget).status.count == 0
            stored = ctx.client().get(Widget, ctx.key.name)
    assert stored["spec"] == {"items": [{"name": "a", "size": 2, "undeclared": "kept"}]}
    assert stored["status"] == {"count": 0}


def test_owned_objects_are_created_applied_and_deleted(world):
    secret = {"metadata": {"name": "s"}, "stringData": {"password": "1"}}
    with world.next_pass() as ctx:
        assert ctx.create(ConfigMap, [config("a"), config("b"), config("c")])
        assert ctx.apply(ConfigMap, config("d")).data == {"value": "1"}
        ctx.apply(Secret, secret)
        versions = [each["metadata"] for each in ctx.client().list(ConfigMap, "", world.namespace)]
    with world.next_pass() as ctx:
        assert ctx.create(ConfigMap, config("a"))
        ctx.apply(ConfigMap, config("d"))
        ctx.apply(Secret, secret)
        assert versions == [
            c["metadata"] for c in ctx.client().list(ConfigMap, "", world.namespace)
        ]
        assert versions[0]["ownerReferences"][0]["uid"] == ctx.one(Widget).metadata.uid
        assert ctx.client().get(Secret, f"{world.namespace}/s")["data"] == {"password": "MQ=="}
        ctx.delete([ctx.one(ConfigMap, "a"), ctx.one(ConfigMap, "b")])
        ctx.apply(ConfigMap, config("d", "2"))
    with world.next_pass() as ctx:
        found = {each.metadata.name: each.data["value"] for each in ctx.related(ConfigMap)}
    assert found == {"c": "1", "d": "2"}


def test_a_finalizer_holds_an_object_until_it_is_removed(world):
    with world.next_pass() as ctx:
        ctx.add_finalizer(ctx.one(Widget))
        ctx.delete(ctx.one(Widget))
    with world.next_pass() as ctx:
        assert ctx.one(Widget).metadata.deletion_timestamp
        ctx.remove_finalizer(ctx.one(Widget))
        assert ctx.fetch(Widget, ctx.key.name) is None


def test_the_client_meets_the_servers_preconditions(world):
    with world.next_pass() as ctx:
        client, name = ctx.client(), f"{world.namespace}/foreign"
        manifest = {"metadata": {"name": "foreign", "namespace": world.namespace}}
        client.create(ConfigMap, manifest)
        stale = client.get(ConfigMap, name)
        client.patch(ConfigMap, name, {"data": {"a": "b"}})
        client.patch(ConfigMap, name, {"data": {"a": "dry"}}, dry_run=True)
        assert client.get(ConfigMap, name)["data"] == {"a": "b"}
        for call, reason in [
            (lambda: client.create(ConfigMap, manifest), "AlreadyExists"),
            (lambda: client.replace(ConfigMap, stale), "Conflict"),
            (lambda: client.patch(ConfigMap, f"{name}-not", {"data": {}}), "NotFound"),
            (lambda: ctx.apply(ConfigMap, config("foreign")), "AlreadyExists"),
        ]:
            with pytest.raises(ApiError) as raised:
                call()
            assert raised.value.reason == reason


def test_a_rate_limit(world):
    with world.next_pass() as ctx, ctx.outside():
        waits = [ctx.limit("cloud", {60: 2}).take() for _ in range(3)]
    assert waits[:2] == [0, 0]
    assert 55 < waits[2] <= 60


def test_what_is_refused(world):
    with world.next_pass() as ctx:
        widget, pod = ctx.one(Widget), ctx.one(Pod)
        elsewhere = {"metadata": {"name": "c", "namespace": "elsewhere"}}
        for call, message in [
            (lambda: ctx.related(Service), "does not watch Service"),
            (lambda: ctx.watch(Pod), "add Pod to the `asks`"),
            (lambda: ctx.fetch(Pod, "p"), "namespace/name"),
            (lambda: ctx.patch_status(pod, phase="Running"), "only its own kind's status"),
            (lambda: ctx.patch_status(widget, typo=1), "declares no field 'typo'"),
            (lambda: ctx.patch(widget, status=Status(count=1)), "only `patch_status`"),
            (lambda: ctx.patch(widget, spec=Spec(items=(Item(name="b"),))), "could lose fields"),
            (lambda: ctx.delete(pod), "only watches Pod"),
            (lambda: ctx.create(Pod, config("p")), "add Pod to the `owns`"),
            (lambda: ctx.apply(ConfigMap, {"metadata": {"generateName": "c"}}), "needs a metadata"),
            (lambda: ctx.apply(ConfigMap, [config("c"), config("c")]), "/c twice"),
            (lambda: ctx.apply(ConfigMap, "c"), "a manifest is a dictionary"),
            (lambda: ctx.prune(Pod), "add Pod to the `owns`"),
            (lambda: ctx.apply(ConfigMap, elsewhere), "own nothing in the namespace"),
            (lambda: ctx.put(Item(name="a")), "has the type Note, and not Item"),
            (lambda: ctx.wake("typo", "a/b"), "no controller 'typo'"),
        ]:
            with pytest.raises(TypeError, match=message):
                call()
        with pytest.raises(ValueError, match="not a number"):
            ctx.again_after(float("nan"))


def test_the_fake_refuses_an_object_that_is_too_large_for_its_view():
    widget = {"metadata": {"name": "w"}, "spec": {"items": [{"name": "x" * 1_400_000}]}}
    with pytest.raises(KubeshardError, match="the limit is"):
        FakeContext("shop/w", widgets).add(Widget, widget)
