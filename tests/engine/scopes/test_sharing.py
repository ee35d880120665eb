"""Real producers and workers: how many watches the scopes take, and which rights they need."""

import re

import pytest

from kubeshard.key import Key
from kubeshard.store.inspection.key_report import key_report
from kubeshard.store.inspection.overview import overview
from kubeshard.store.inspection.search import Position, search
from tests.support.installation import logged
from tests.support.objects import Namespace, becomes
from tests.support.servers import RBAC, Audit

CHOOSER = """
from typing import Any
from kubeshard import Controller, Fields, Incomplete, Resource

class Spec(Fields):
    watch: dict[str, Any] = {}

class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec

class Thing(Resource, api="v1", kind="ConfigMap"):
    data: dict[str, str] = {}

widgets = Controller("widget", Widget, asks=[Thing])

@widgets.reconcile
def look(widget, ctx):
    chosen = ctx.watch(Thing, **widget.spec.watch)
    try:
        found = {each.metadata.name: each.data.get("v") for each in chosen.all()}
        ctx.log.info("sees", found=found)
    except Incomplete:
        ctx.log.info("sees", found=chosen.trouble())
        ctx.again_after(0.2)
"""


@pytest.fixture
def chooser(tmp_path):
    (path := tmp_path / "chooser.py").write_text(CHOOSER)
    return path


def seen(worker):
    return {each["key"].split("/")[1]: each["found"] for each in logged(worker, "^sees$")}


def test_scopes_by_name_and_selector_in_many_namespaces_share_one_watch(site, ns, chooser):
    with Namespace(ns.server) as other:
        expected = {}
        for number in range(20):
            where, name = (ns, other)[number % 2], f"map-{number}"
            where.create("configmaps", name, {"labels": {"n": str(number)}}, data={"v": "old"})
            ns.widget(f"name-{number}", watch={"namespaces": where.name, "names": name})
            ns.widget(f"label-{number}", watch={"selector": f"n={number}"})
            expected |= {f"{way}-{number}": {name: "old"} for way in ("name", "label")}
        ns.create("configmaps", "unchosen", data={"v": "nobody asks for this"})
        ns.widget("odd", watch={"namespaces": "a,b/c", "names": "d=e"})
        producer, worker = site.start_all(chooser)
        becomes(lambda: seen(worker), expected := expected | {"odd": {}})
        site.stop(producer)
        audit = Audit(ns.server)
        site.launch("producer", chooser)
        site.settle()
        passes = len(logged(worker, "^sees$"))
        other.patch("configmaps", "map-1", data={"v": "new"})
        becomes(
            lambda: seen(worker),
            expected | {f"{way}-1": {"map-1": "new"} for way in ("name", "label")},
        )
        site.settle()
        assert len(logged(worker, "^sees$")) == passes + 2
        assert len(audit.requests("watch", resource="configmaps")) == 1
        assert audit.listings(resource="configmaps") == []
        dump = site.dump()
        assert (dump.count(b"nobody asks for this"), dump.count(b"\xa1v\xa3new")) == (0, 1)
        assert search(site.store, "map-1", Position(), seconds=60).hits == {}  # a scope is no key


def allow_reading(ns):
    rules = [{"apiGroups": [""], "resources": ["limitranges"], "verbs": ["list", "watch"]}]
    head = {"metadata": {"name": "reader"}}
    ns.server.call("POST", f"{RBAC}/namespaces/{ns.name}/roles", head | {"rules": rules})
    binding = {
        "roleRef": {"kind": "Role", "name": "reader"},
        "subjects": [{"kind": "User", "name": "kubeshard"}],
    }
    ns.server.call("POST", f"{RBAC}/namespaces/{ns.name}/rolebindings", head | binding)


def add_limit_range(ns, name):
    ns.server.call(
        "POST", f"/api/v1/namespaces/{ns.name}/limitranges", {"metadata": {"name": name}}
    )


def test_a_role_in_a_namespace_is_enough_and_a_refusal_hurts_only_its_own_keys(site, ns, chooser):
    def ask(widget, **scope):
        ns.widget(widget, watch={"kind": "LimitRange", **scope})

    def states():
        found = [each for each in overview(site.store).watches if "LimitRange" in each.watch]
        return {re.sub("#.*", "", each.watch): each.state for each in found}

    def refused():
        return {key for key, found in seen(worker).items() if "403 Forbidden" in found}

    with Namespace(ns.server) as closed:
        allow_reading(ns)
        add_limit_range(ns, "a")
        ask("all", namespaces=ns.name)
        ask("named", names=f"{ns.name}/b")
        producer, worker = site.start_all(chooser)
        becomes(lambda: seen(worker), {"all": {"a": None}, "named": {}})
        becomes(states, {f"v1/LimitRange in {ns.name}": "following"})
        assert logged(producer, "Forbidden") == []

        ask("closed", namespaces=closed.name)
        ask("everywhere")
        becomes(refused, {"closed", "everywhere"})
        assert closed.name in seen(worker)["closed"]
        add_limit_range(ns, "b")
        ask("late", namespaces=ns.name, names="a")
        healthy = {"all": {"a": None, "b": None}, "named": {"b": None}, "late": {"a": None}}
        becomes(lambda: {key: seen(worker).get(key) for key in healthy}, healthy)
        assert states() == {
            "v1/LimitRange": "failing",
            f"v1/LimitRange in {ns.name}": "following",
            f"v1/LimitRange in {closed.name}": "failing",
        }

        def awaited(widget):
            report = key_report(site.store, Key("main", "widget", f"{ns.name}/{widget}"))
            return [each.watch.partition("#")[0] for each in report.views if each.awaited]

        becomes(lambda: awaited("closed"), [f"v1/LimitRange in {closed.name}"])
        assert awaited("late") == []
        allow_reading(closed)
        becomes(lambda: seen(worker)["closed"], {})
