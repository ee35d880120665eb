"""What `patch` and `patch_status` send, case by case."""

import contextlib
import json
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from kubeshard import (
    ApiError,
    Condition,
    Controller,
    Fields,
    FullMetadata,
    KubeshardError,
    Resource,
    field,
    with_conditions,
)
from kubeshard.testing import FakeContext
from tests.engine.writes.samples import ANYTHING, API, SAMPLES, crd
from tests.support.objects import becomes
from tests.support.passes import OnePass


class Container(Fields):
    name: str
    image: str


class PodSpec(Fields):
    containers: tuple[Container, ...]
    host_network: bool | None = None


class Template(Fields):
    spec: PodSpec


class DeploymentSpec(Fields):
    replicas: int
    template: Template


class DeploymentStatus(Fields):
    updated_replicas: int = 0


class Deployment(Resource, api="apps/v1"):
    metadata: FullMetadata
    spec: DeploymentSpec
    status: DeploymentStatus


class Spec(Fields):
    value: int = 0


class Status(Fields):
    id: str = ""
    count: int = 0
    names: tuple[str, ...] = ()
    zones: frozenset[str] = frozenset()
    since: datetime | None = None
    conditions: tuple[Condition, ...] = ()


class Widget(Resource, api=API):
    metadata: FullMetadata
    spec: Spec = field(default_factory=Spec)
    status: Status = field(default_factory=Status)


class ConfigMap(Resource, api="v1"):
    pass


DEPLOYMENTS, WIDGETS = Controller("d", Deployment), Controller("w", Widget, owns=[ConfigMap])


@pytest.fixture
def deployment(ns):
    """Reads it."""
    path = f"/apis/apps/v1/namespaces/{ns.name}/deployments"
    ns.server.call("POST", path, SAMPLES[0].body | {"metadata": {"name": "d"}})
    yield lambda: ns.server.call("GET", f"{path}/d")
    ns.server.call("DELETE", f"{path}/d")


@pytest.fixture
def on_widget(one_pass, ns):
    ns.widget("w", value=1)
    return lambda: one_pass(WIDGETS, f"{ns.name}/w")


def with_containers(obj, *containers):
    return replace(obj.spec, template=Template(spec=PodSpec(containers=containers)))


def test_changing_an_image_keeps_the_rest_of_its_container(one_pass, ns, deployment):
    expected = deployment()["spec"]
    expected["template"]["spec"]["containers"][1]["image"] = "b:2"
    with one_pass(DEPLOYMENTS, f"{ns.name}/d") as ctx:
        first, second = (obj := ctx.one(Deployment)).spec.template.spec.containers
        assert ctx.patch(obj, spec=with_containers(obj, first, replace(second, image="b:2")))
    assert deployment()["spec"] == expected


def test_an_item_that_may_be_a_renamed_one_is_refused(one_pass, ns, deployment):
    with one_pass(DEPLOYMENTS, f"{ns.name}/d") as ctx:
        first, second = (obj := ctx.one(Deployment)).spec.template.spec.containers
        with pytest.raises(TypeError, match=r"spec\.template\.spec\.containers .* item 1 has"):
            ctx.patch(obj, spec=with_containers(obj, first, replace(second, name="c")))
    assert one_pass.writes == []


class Backend(Fields):
    name: str = ""
    mount_path: str = ""
    weight: int = 0


class Backends(Fields):
    backends: tuple[Backend, ...] = ()


class Balancer(Resource, api=API, kind="Widget"):
    spec: Backends


def weighted(*weights):
    return lambda items: [replace(b, weight=w) for b, w in zip(items, weights, strict=True)]


@pytest.mark.parametrize(
    ("keys", "edit", "hosts"),
    [
        ([{}, {}], weighted(2, 3), None),
        ([{}, {}], weighted(2, 1), None),
        ([{"name": "n"}] * 2, weighted(2, 3), None),
        ([{"name": "n"}] * 2, weighted(2, 2), "ab"),
        ([{"name": "n", "mountPath": path} for path in "xy"], weighted(2, 3), "ab"),
        ([{}, {}], reversed, "ba"),
        ([{}, {}], lambda items: [replace(items[1])], "b"),
    ],
)
def test_undeclared_fields_never_move_to_an_item_that_looks_alike(one_pass, ns, keys, edit, hosts):
    ns.widget("w", backends=[keys[n] | {"weight": n + 1, "host": "ab"[n]} for n in range(2)])
    with one_pass(Controller("b", Balancer), f"{ns.name}/w") as ctx:
        wanted = tuple(edit((obj := ctx.one(Balancer)).spec.backends))
        with contextlib.nullcontext() if hosts else pytest.raises(TypeError, match="could lose"):
            ctx.patch(obj, spec=Backends(backends=wanted))
    stored = [(b["host"], b["weight"]) for b in ns.get("widgets", "w")["spec"]["backends"]]
    weights = [each.weight for each in wanted] if hosts else [1, 2]
    assert stored == list(zip(hosts or "ab", weights, strict=True))


def test_a_dictionary_changes_only_its_own_keys_and_only_once(one_pass, ns, deployment):
    expected = deployment()["spec"]
    expected["template"]["metadata"]["annotations"] = {"one": "1", "hash": "abc"}
    notes = {"hash": "abc", "two": None}
    for is_first in (True, False):
        with one_pass(DEPLOYMENTS, f"{ns.name}/d") as ctx:
            obj = ctx.one(Deployment)
            assert (
                ctx.patch(obj, spec={"template": {"metadata": {"annotations": notes}}}) == is_first
            )
            assert ctx.patch(obj, metadata={"annotations": {"a": "b"}}) == is_first
        assert len(one_pass.writes) == 2 * is_first
    assert (deployment()["spec"], deployment()["metadata"]["annotations"]) == (expected, {"a": "b"})


def test_a_value_that_the_server_drops_is_sent_once(one_pass, ns, deployment):
    sent = []
    for _ in range(3):
        with one_pass(DEPLOYMENTS, f"{ns.name}/d") as ctx:
            obj = ctx.one(Deployment)
            ctx.patch(obj, spec={"template": {"spec": {"hostNetwork": False}}})
            ctx.patch_status(obj, updated_replicas=0)
        sent.append(len(one_pass.requests))
    assert sent == [1, 0, 0]


def test_the_same_status_in_another_spelling_costs_no_request(one_pass, on_widget):
    since = datetime(2027, 1, 1, tzinfo=UTC)
    with on_widget() as ctx:
        ctx.patch_status(ctx.one(Widget), names=("a",), zones={"x", "y"}, since=since)
    with on_widget() as ctx:
        same = {"names": ["a"], "zones": ["y", "x"], "since": "2027-01-01T00:00:00+00:00"}
        assert not ctx.patch_status(ctx.one(Widget), **same)
    assert one_pass.requests == []


def test_a_zero_is_written_although_its_absence_reads_as_zero(one_pass, ns, on_widget):
    for expected in (1, 0):
        with on_widget() as ctx:
            ctx.patch_status(ctx.one(Widget), count=0, names=[], id=None)
        assert len(one_pass.requests) == expected
    assert ns.status("widgets", "w") == {"count": 0, "names": []}


def test_a_write_that_could_not_work_is_refused_unsent(one_pass, ns, on_widget):
    with on_widget() as ctx:
        widget, client = ctx.one(Widget), ctx.client()
        for write, refusal in [
            (
                lambda: ctx.patch_status(widget, count="many"),
                "could not read what this would write",
            ),
            (lambda: ctx.patch(widget, status=Status(count=1)), "only `patch_status`"),
            (
                lambda: client.patch(Widget, ctx.key.name, {"status": {"a": 1}}),
                "only `patch_status`",
            ),
            (lambda: ctx.fetch(Widget, "w"), "named as namespace/name"),
        ]:
            with pytest.raises(TypeError, match=refusal):
                write()
    assert one_pass.requests == []


def test_two_conditions_that_are_set_one_by_one_both_stay(one_pass, ns, on_widget):
    for expected in (2, 0):
        with on_widget() as ctx:
            widget = ctx.one(Widget)
            for name in "AB":
                condition = Condition(type=name, status="True")
                ctx.patch_status(widget, conditions=with_conditions(widget, condition))
        assert len(one_pass.requests) == expected
    assert [each["type"] for each in ns.status("widgets", "w")["conditions"]] == ["A", "B"]


@pytest.mark.parametrize(
    ("edit", "is_outside"),
    [
        ({"metadata": {"annotations": {"a": "b"}}}, True),
        ({"spec": {"value": 2}}, True),
        ({"metadata": {"annotations": {"a": "b"}}}, False),
    ],
)
def test_a_result_is_saved_although_other_fields_have_changed(ns, on_widget, edit, is_outside):
    with on_widget() as ctx:
        widget = ctx.one(Widget)
        if is_outside:
            with ctx.outside():
                pass
        theirs = ns.patch("widgets", "w", **edit)
        assert ctx.patch_status(widget, id="bought")
        ctx.patch(widget, metadata=replace(widget.metadata, labels={"mine": "yes"}))
    live = ns.get("widgets", "w")
    assert (live["status"], live["metadata"]["labels"]) == ({"id": "bought"}, {"mine": "yes"})
    assert live["spec"] == theirs["spec"]
    assert live["metadata"].get("annotations") == theirs["metadata"].get("annotations")


def test_a_result_is_saved_in_a_dependent_although_the_owner_has_changed(ns, on_widget):
    with on_widget() as ctx:
        with ctx.outside():
            ns.patch("widgets", "w", metadata={"annotations": {"a": "b"}})
        ctx.apply(ConfigMap, {"metadata": {"name": "c"}, "data": {"id": "bought"}})
    assert ns.get("configmaps", "c")["data"] == {"id": "bought"}


def test_a_status_from_an_outdated_spec_is_not_written(ns, on_widget):
    with on_widget() as ctx:
        ns.patch("widgets", "w", spec={"value": 2})
        with pytest.raises(ApiError, match="has changed meanwhile"):
            ctx.patch_status(ctx.one(Widget), count=1)
    assert ns.status("widgets", "w") == {}


@pytest.mark.parametrize("happening", ["same field", "replaced", "deleted"])
def test_a_result_that_cannot_be_saved_is_logged(ns, on_widget, happening):
    with on_widget() as ctx, capture_logs() as logs:
        with ctx.outside():
            if happening == "same field":
                ns.set_status("widgets", "w", id="theirs")
            else:
                ns.delete("widgets", "w")
            if happening == "replaced":
                ns.widget("w", value=1)
        if happening == "deleted":
            assert not ctx.patch_status(ctx.one(Widget), id="bought")
        else:
            with pytest.raises(ApiError):
                ctx.patch_status(ctx.one(Widget), id="bought")
            assert ns.status("widgets", "w").get("id") != "bought"
    [warning] = logs
    assert "status.id of Widget could not be written" in warning["event"]
    assert warning["status"] == {"id": "bought"}


@pytest.mark.parametrize("call", ["patch_status", "delete", "fetch"])
def test_a_proxys_404_does_not_mean_that_the_object_is_gone(
    cluster, lone_redis, ns, proxy, tmp_path, call
):
    (tmp_path / "config").write_text(json.dumps(cluster.config(port=proxy.port)))
    ns.widget("w")
    with OnePass(cluster, lone_redis.url, tmp_path / "config")(WIDGETS, f"{ns.name}/w") as ctx:
        widget = ctx.fetch(Widget, ctx.key.name)
        proxy.fail(".", 404)
        with pytest.raises(KubeshardError, match="404"):
            {
                "patch_status": lambda: ctx.patch_status(widget, count=1),
                "delete": lambda: ctx.delete([widget]),
                "fetch": lambda: ctx.fetch(Widget, ctx.key.name),
            }[call]()


def test_a_status_lands_while_its_crd_gains_and_loses_the_subresource(one_pass, ns):
    class Drifter(Widget, api=API):
        pass

    controller, path = Controller("d", Drifter), f"/apis/{API}/namespaces/{ns.name}/drifters"

    def install(has_status):
        ns.server.install_crds(json.dumps(crd("Drifter", "drifters", ANYTHING, status=has_status)))
        discovery = ns.server.cluster.discovery
        becomes(
            lambda: discovery.forget(API) or discovery.find(API, "Drifter").has_status, has_status
        )

    def write(count):
        with contextlib.suppress(ApiError), one_pass(controller, f"{ns.name}/d") as ctx:
            ctx.patch_status(ctx.one(Drifter), count=count)
            assert ns.server.call("GET", f"{path}/d")["status"] == {"count": count}
            return True

    install(False)
    ns.server.call("POST", path, {"apiVersion": API, "kind": "Drifter", "metadata": {"name": "d"}})
    for count, has_status in enumerate([False, True, False], 1):
        install(has_status)
        assert write(count) or write(count)


def test_the_fake_context_merges_and_refuses_as_the_real_one_does():
    ctx = FakeContext()
    obj = ctx.add(Deployment, SAMPLES[0].body | {"metadata": {"name": "d"}})
    first, second = obj.spec.template.spec.containers
    ctx.patch(obj, spec=with_containers(obj, replace(first, image="a:2"), second))
    stored = SAMPLES[0].body["spec"]["template"]["spec"]["containers"]
    containers = [stored[0] | {"image": "a:2"}, stored[1]]
    assert ctx.patches == [{"spec": {"template": {"spec": {"containers": containers}}}}]
    with pytest.raises(TypeError, match="could lose fields"):
        ctx.patch(obj, spec=with_containers(obj, replace(first, name="c"), second))
