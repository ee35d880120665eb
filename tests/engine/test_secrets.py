"""Secrets wake their keys when a value changes, and no value reaches Redis."""

from base64 import b64decode, b64encode

import msgspec
import pytest

from kubeshard import ApiError, Controller, Metadata, Resource, by_namespace
from kubeshard.api.resource import decode_head
from kubeshard.api.view import View
from tests.support.installation import Installation
from tests.support.objects import becomes
from tests.support.passes import OnePass

SOURCE = """
from kubeshard import *

class Widget(Resource, api="test.kubeshard.dev/v1"):
    pass

class Secret(Resource, api="v1"):
    pass

class Copy(Resource, api="v1", kind="Secret"):
    pass

class Original(Resource, api="v1", kind="Secret"):
    type: str

def copy(ctx, name, source):
    if source:
        ctx.apply(Copy, {"metadata": {"name": name}, "data": ctx.secret_data(source)})

watcher = Controller("watcher", Widget, watches={Secret: by_label("widget")}, owns=[Copy])
asker = Controller("asker", Widget, asks=[Secret], owns=[Copy])
own = Controller("own", Original, owns=[Copy])

@watcher.reconcile
def _(widget, ctx):
    copy(ctx, f"{widget.metadata.name}-watcher", ctx.one(Secret))

@asker.reconcile
def _(widget, ctx):
    for source in ctx.watch(Secret, names=widget.metadata.full_name).all():
        copy(ctx, f"{widget.metadata.name}-asker", source)

@own.reconcile
def _(secret, ctx):
    if secret.type == "example.com/original":
        copy(ctx, f"{secret.metadata.name}-own", secret)
"""
READERS = ("watcher", "asker", "own")


@pytest.fixture(scope="module")
def copier(cluster, tmp_path_factory):
    (source := tmp_path_factory.mktemp("secrets") / "copier.py").write_text(SOURCE)
    with Installation(cluster) as site:
        site.run(source)
        yield site


def copies(ns):
    found = {each["metadata"]["name"]: each.get("data", {}) for each in ns.items("secrets")}
    return [b64decode(found.get(f"s-{name}", {}).get("password", "")).decode() for name in READERS]


def publish(site, ns, password):
    ns.widget("s")
    labels = {"labels": {"widget": "s"}}
    ns.create(
        "secrets", "s", labels, type="example.com/original", stringData={"password": password}
    )
    becomes(lambda: copies(ns), [password] * 3)
    site.settle()


def test_a_new_value_wakes_own_watched_and_asked_for_secrets_and_stays_out_of_redis(copier, ns):
    publish(copier, ns, "first-hunter2")
    ns.patch("secrets", "s", stringData={"password": "second-hunter2"})
    becomes(lambda: copies(ns), ["second-hunter2"] * 3)
    copier.settle()
    everything = copier.dump() + "".join(each.output() for each in copier.children).encode()
    assert b"s-asker" in everything
    for value in (b"first-hunter2", b"second-hunter2"):
        assert value not in everything
        assert b64encode(value) not in everything


def test_a_tampered_owned_secret_is_repaired(copier, ns):
    publish(copier, ns, "hunter2")
    ns.patch("secrets", "s-watcher", stringData={"password": "tampered"})
    ns.patch("secrets", "s-asker", data=None)
    ns.delete("secrets", "s-own")
    becomes(lambda: copies(ns), ["hunter2"] * 3)


class Labelled(Metadata):
    labels: dict[str, str]


class Secret(Resource, api="v1"):
    metadata: Labelled


def test_values_are_never_stale_nor_given_for_a_secret_that_has_changed_otherwise(site, ns):
    ns.create("secrets", "s", {"labels": {"share": "yes"}}, stringData={"password": "old"})
    one_pass = OnePass(site.server, site.redis_server.url)
    with one_pass(Controller("reader", Secret), f"{ns.name}/s") as ctx:
        secret = ctx.one(Secret)
        ns.patch("secrets", "s", stringData={"password": "new"})
        assert ctx.secret_data(secret) == {"password": b"new"}
        for change in (
            lambda: ns.patch("secrets", "s", metadata={"labels": None}),
            lambda: ns.delete("secrets", "s"),
            lambda: ns.create("secrets", "s", {"labels": {"share": "yes"}}),
        ):
            change()
            with pytest.raises(ApiError, match="has changed since it was read"):
                ctx.secret_data(secret)
        with pytest.raises(TypeError, match="takes a cached Secret"):
            ctx.secret_data("s")


@pytest.mark.parametrize("role", [{}, {"written": True}, {"owned": True}])
def test_what_is_cached_of_a_secret_does_not_depend_on_its_values(role):
    def cached(value):
        metadata = {"name": "s", "namespace": "n", "resourceVersion": "7", "labels": {}}
        raw = msgspec.Raw(msgspec.json.encode({"metadata": metadata, "data": {"password": value}}))
        return View("reader", Secret, by_namespace(), **role).entry(decode_head(raw), raw)

    assert cached(b"one") == cached(b"another")
    assert not cached(b"one").problem
