"""What authors declare: views, controllers and status patches."""

import pytest

from kubeshard import Controller, Fields, Metadata, Resource, by_label, by_namespace, field
from kubeshard.api.mapping import by_name
from kubeshard.api.view import View
from kubeshard.errors import SetupError
from kubeshard.kube.schema import unknown_fields
from kubeshard.reconcile.merge_patch import Change
from kubeshard.runtime.loading import installed_names, load_controllers
from tests.support.installation import wait_for_log
from tests.support.objects import container
from tests.support.servers import ROOT


class Status(Fields):
    ready_count: int = 0
    note: str | None = None
    addresses: dict[str, str] = field(name="podIPs", default_factory=dict)


class Thing(Resource, api="example.com/v1"):
    status: Status | None = None


def test_every_bundled_view_names_real_fields_and_its_plural(cluster):
    for controller in load_controllers(installed_names()):
        for resource in (*controller.views, *controller.asks):
            if hasattr(resource, "__api__") and not hasattr(resource, "from_json"):
                kind, paths = (
                    (resource.__api__, resource.__kind__),
                    View("a", resource, by_name()).paths,
                )
                assert list(unknown_fields(cluster.cluster, *kind, paths)) == []
                assert cluster.cluster.discovery.find(*kind).plural == resource.__plural__


def test_a_views_name_follows_its_fields_mapping_and_controller():
    def name(controller="a", status=Status, mapping=None):
        class Pod(Resource, api="v1"):
            __annotations__ = {"status": status}

        return (
            Controller(controller, Thing, watches={Pod: mapping or by_label("a")}).views[Pod].name
        )

    class Wider(Status):
        extra: int = 0

    class OtherDefault(Status):
        ready_count: int = 1

    def to(key):
        return lambda pod: key

    variants = [
        {},
        {"controller": "b"},
        {"status": Wider},
        {"status": OtherDefault},
        {"mapping": by_label("b")},
        {"mapping": by_namespace()},
        {"mapping": to("x")},
        {"mapping": to("y")},
    ]
    names = [name(**variant) for variant in variants]
    assert len(set(names)) == len(variants)
    assert names == [name(**variant) for variant in variants]


def test_a_secrets_view_may_hold_no_values():
    class Annotated(Metadata):
        annotations: dict[str, str]

    class WithData(Resource, api="v1", kind="Secret"):
        data: dict[str, str]

    class WithAnnotations(Resource, api="v1", kind="Secret"):
        metadata: Annotated

    for view in (WithData, WithAnnotations):
        with pytest.raises(SetupError, match="would put Secret values into Redis"):
            Controller("a", view)


def test_mistakes_in_a_declaration_are_named():
    class Nameless(Resource):
        pass

    async def asynchronous(thing, ctx):
        pass

    for mistake, expected in [
        (lambda: Controller("Not A Name", Thing), "cannot name a controller"),
        (lambda: Controller("a", Nameless), "names no API"),
        (lambda: Controller("a", Thing, resync=0), "positive"),
        (lambda: Controller("a", Thing).reconcile(asynchronous), "remove `async`"),
        (lambda: by_label("a=b,c"), "not a label key"),
    ]:
        with pytest.raises(SetupError, match=expected):
            mistake()


@pytest.mark.parametrize(
    ("stored", "wanted", "patch"),
    [
        (None, {"ready_count": 0, "note": None}, {"readyCount": 0}),
        (Status(ready_count=2), {"ready_count": 2}, {}),
        (Status(ready_count=2), {"ready_count": None}, {"readyCount": None}),
        (Status(), {"ready_count": None, "addresses": None}, {}),
        (
            Status(addresses={"a": "1", "b": "2", "c": "3"}),
            {"addresses": {"a": "1", "b": "9"}},
            {"podIPs": {"b": "9", "c": None}},
        ),
    ],
)
def test_a_status_patch_holds_only_the_difference(stored, wanted, patch):
    assert (
        Change(Thing(metadata=Metadata(name="t"), status=stored), wanted, status=True).patch.get(
            "status", {}
        )
        == patch
    )


def test_a_status_field_that_is_not_declared_is_refused():
    with pytest.raises(TypeError, match="declares no field 'ready'"):
        Change(Thing(metadata=Metadata(name="t")), {"ready": 1}, status=True)


def test_the_readmes_controller_runs(kubeshard):
    example = ROOT / "examples/team.py"
    assert example.read_text().partition('"""\n\n')[2] in (ROOT / "README.md").read_text()
    kubeshard.run(example)
    kubeshard.apply({"apiVersion": "example.com/v1", "kind": "Team", "metadata": {"name": "red"}})
    kubeshard.settle()
    assert kubeshard.get("team", "red")["status"] == {"running": 0}
    metadata = {"name": "p", "labels": {"example.com/team": "red"}}
    kubeshard.apply(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {"containers": [container()]},
        }
    )
    kubeshard.patch("pod", "p", status={"phase": "Running"})
    kubeshard.settle()
    assert kubeshard.get("team", "red")["status"] == {"running": 1}


BY_FUNCTION = """
from kubeshard import Controller, Fields, Resource

class Spec(Fields):
    peers: list[str] = []

class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec

peers = Controller("peers", Widget, key=lambda widget: widget.spec.peers)

@peers.reconcile_key
def count(key, ctx):
    ctx.log.info(f"{key.name} has {len(ctx.related(Widget))}")
"""


def test_a_function_may_give_several_keys_and_a_key_outlives_its_objects(site, ns, tmp_path):
    (tmp_path / "peers.py").write_text(BY_FUNCTION)
    _, worker = site.start_all(tmp_path / "peers.py")
    ns.widget("w", peers=["a", "b\tc\nd"])
    wait_for_log(worker, "^a has 1")
    wait_for_log(worker, "^b\tc\nd has 1")
    ns.patch("widgets", "w", spec={"peers": 5})  # it keeps its keys, which cannot be read now
    assert wait_for_log(worker, "reconcile failed.*does not fit")["key"] in ("a", "b\tc\nd")
    ns.delete("widgets", "w")
    wait_for_log(worker, "^a has 0")
