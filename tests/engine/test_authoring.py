"""What authors get, through the pytest plugin that they use themselves."""

import enum
import json
from datetime import datetime
from typing import Annotated, Any, Literal

import pytest
from msgspec import Meta

import kubeshard as library
from kubeshard import Fields, KubeshardError, Resource, field
from kubeshard.manifests.crd import crd_for
from tests.support.installation import logged, metric
from tests.support.servers import ROOT

TUTORIAL = ROOT / "examples/tutorial"
HEAD = """
from pathlib import Path
from kubeshard import *

class Spec(Fields):
    gate: str = ""

class Lamp(Resource, api="example.com/v1"):
    metadata: FullMetadata
    spec: Spec
"""


@pytest.fixture
def lamps(kubeshard, tmp_path):
    """Runs the source, and makes a Lamp."""

    def run(source, **metadata):
        (tmp_path / "lamps.py").write_text(HEAD + source)
        children = kubeshard.run(tmp_path / "lamps.py")
        lamp = {"metadata": {"name": "l", **metadata}, "spec": {"gate": str(tmp_path / "gate")}}
        kubeshard.apply({"apiVersion": "example.com/v1", "kind": "Lamp"} | lamp)
        return children

    return run


@pytest.fixture
def worker(kubeshard):
    _, running = kubeshard.run(TUTORIAL / "my_controller.py")
    kubeshard.apply(TUTORIAL / "website.yaml")
    kubeshard.settle()
    return running


def test_apply_is_silent_until_the_manifest_changes_or_a_field_drifts(kubeshard, worker):
    def applies():
        return sum("SuccessfulApply" in each for each in kubeshard.events())

    def container():
        return kubeshard.get("deployment", "blog")["spec"]["template"]["spec"]["containers"][0]

    def set_container(**fields):
        kubeshard.patch(
            "deploy", "blog", spec={"template": {"spec": {"containers": [container() | fields]}}}
        )
        kubeshard.settle()

    before = metric(worker, "rest_client_requests_total", method="PATCH")
    kubeshard.patch("website", "blog", metadata={"labels": {"wakes": "it"}})
    set_container(workingDir="/theirs")
    assert metric(worker, "rest_client_requests_total", method="PATCH") == before
    for drift in ({"image": "other"}, {"ports": []}):
        set_container(**drift)
        assert (container()["image"], len(container()["ports"])) == ("nginx:1.29", 1)
    kubeshard.patch("website", "blog", spec={"image": "nginx:1.30"})
    kubeshard.settle()
    assert (container()["image"], container()["workingDir"]) == ("nginx:1.30", "/theirs")
    kubeshard.delete("deployment", "blog")
    kubeshard.settle()
    assert "workingDir" not in container()
    kubeshard.wait_for(applies, "the Event")


def test_apply_takes_over_nobodys_object(kubeshard, worker):
    kubeshard.patch("deployment", "blog", metadata={"ownerReferences": None}, spec={"replicas": 7})
    with pytest.raises(AssertionError, match=r"website fails on .*/blog: .* is not owned by"):
        kubeshard.settle()
    assert kubeshard.get("deployment", "blog")["spec"]["replicas"] == 7


def test_a_condition_follows_the_generation_and_moves_its_time_only_on_a_flip(kubeshard, worker):
    def condition():
        kubeshard.settle()
        return kubeshard.get("website", "blog")["status"]["conditions"]

    old = condition()[0] | {"lastTransitionTime": "2020-01-01T00:00:00Z"}
    theirs = {"type": "Theirs", "status": "Unknown"}
    kubeshard.patch("website", "blog", status={"conditions": [old, theirs]}, spec={"replicas": 3})
    assert condition() == [
        old | {"observedGeneration": 2, "message": "0 of 3 replicas are ready"},
        theirs,
    ]
    kubeshard.patch("website", "blog", spec={"replicas": 0})
    assert condition()[0]["lastTransitionTime"] > "2026"


def test_a_terminal_error_is_reported_and_not_retried(kubeshard, worker):
    kubeshard.patch("website", "blog", spec={"image": "nginx:latest"})
    kubeshard.settle()
    warning = "Warning UnpinnedImage name a version of the image, not latest"
    kubeshard.wait_for(lambda: warning in kubeshard.events(), "the Event")
    assert metric(worker, "controller_runtime_terminal_reconcile_errors_total") == 1
    assert kubeshard.client.keys("*:timers") == []
    assert len(logged(worker, "reconcile refused")) == 1
    kubeshard.patch("website", "blog", spec={"image": "nginx:1.30"})
    kubeshard.settle()
    assert "nginx:1.30" in str(kubeshard.get("deployment", "blog"))


FINALIZED = """
lamps = Controller("lamp", Lamp, finalizer="example.com/lamp", crds=Lamp)
lamps.reconcile(lambda lamp, ctx: ctx.log.info("on", finalizers=lamp.metadata.finalizers))

@lamps.finalize
def switch_off(lamp, ctx):
    ctx.log.info("off")
    if not Path(lamp.spec.gate).exists():
        ctx.again_after(0.2)
"""


def test_a_finalizer_adds_and_removes_only_its_own_entry(kubeshard, lamps, tmp_path):
    _, worker = lamps(FINALIZED, finalizers=["example.com/theirs"])
    kubeshard.settle()
    both = ["example.com/theirs", "example.com/lamp"]
    assert logged(worker, "^on$")[0]["finalizers"] == both
    kubeshard.delete("lamp", "l")
    kubeshard.wait_for(lambda: len(logged(worker, "^off$")) > 1, "the timer")
    assert kubeshard.get("lamp", "l")["metadata"]["finalizers"] == both
    (tmp_path / "gate").touch()
    kubeshard.wait_for(
        lambda: kubeshard.get("lamp", "l")["metadata"]["finalizers"] == both[:1], "it"
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "class NodeSpec(Fields):\n provider_id: str = ''\n"
            "class Node(Resource, api='v1'):\n spec: NodeSpec\n"
            "c = Controller('c', Node)\nc.reconcile(print)",
            r"^Node has no field spec.providerId \(is it providerID\?\)",
        ),
        (
            "class Pod(Resource, api='v1'): pass\nc = Controller('c', Lamp, crds=Lamp)\n"
            "c.reconcile(lambda lamp, ctx: ctx.related(Pod))",
            "c does not watch Pod: add it to `watches` or `owns`",
        ),
        ("c = Controller('c', Lamp)\n@c.reconcile\ndef r(lamp, ctx): yield", "only a lifespan may"),
        (
            "a, b = Controller('c', Lamp), Controller('c', Lamp)\na.reconcile(print)",
            "two controllers are named c",
        ),
        ("import yamll", r"fix ModuleNotFoundError at \S+lamps.py:\d+: No module named 'yamll'"),
        ("Controller('c', Lamp).finalize(print)", "give controller c a `finalizer="),
        (
            "class Pod(Resource, api='v1'): pass\nController('c', Pod, finalizer='a.b/c')",
            "`metadata: FullMetadata` in Pod",
        ),
    ],
    ids=["field", "view", "yield", "twins", "import", "finalize", "metadata"],
)
def test_a_mistake_gets_one_line(kubeshard, lamps, source, message):
    with pytest.raises(AssertionError, match=message) as failure:
        lamps(source)
        kubeshard.settle()
    assert len(str(failure.value).splitlines()) == 1


class Colour(enum.Enum):
    RED = "red"


class Part(Fields):
    size: int | str = 0


class Everything(Fields):
    name: Annotated[str, Meta(pattern="^[a-z]+$", max_length=5, description="Short.")]
    ratio: Annotated[float, Meta(gt=0)] = 0.5
    mode: Literal["a", "b"] = "a"
    colour: Colour | None = None
    since: datetime | None = None
    parts: Annotated[tuple[Part, ...], Meta(max_length=1)] = ()
    tags: dict[str, str] = field(default_factory=dict)
    free: dict[str, Any] = field(default_factory=dict)


class Policy(Resource, api="example.com/v2", namespaced=False):
    spec: Everything


def test_a_generated_crd_validates_defaults_and_keeps_what_is_declared(kubeshard):
    kubeshard.server.install_crds(json.dumps(crd_for(Policy)))

    def stored(**spec):
        kubeshard.apply(
            {
                "apiVersion": "example.com/v2",
                "kind": "Policy",
                "metadata": {"name": "p"},
                "spec": spec,
            }
        )
        return kubeshard.server.call("GET", "/apis/example.com/v2/policies/p")["spec"]

    given = {
        "name": "ok",
        "colour": "red",
        "parts": [{"size": "1Gi"}],
        "free": {"a": [1, {"b": 2}]},
    }
    assert stored(**given) == given | {"ratio": 0.5, "mode": "a"}
    mistakes = [{"name": None}, {"name": "toolong"}, {"ratio": 0}, {"mode": "c"}, {"since": "now"}]
    for wrong in (*mistakes, {"tags": {"a": 1}}, {"parts": [{}, {}]}, {"typo": 1}):
        with pytest.raises(KubeshardError, match=next(iter(wrong))):
            stored(**given | wrong)


def test_the_reference_has_every_public_name_and_the_tutorial_the_real_code():
    reference, tutorial = ((ROOT / "docs" / page).read_text() for page in ("api.md", "tutorial.md"))
    names = [*library.__all__, *(f"ctx.{name}" for name in vars(library.Context) if name[0] != "_")]
    assert [name for name in names if f"`{name}" not in reference] == []
    for path in (*TUTORIAL.glob("*.py"), *TUTORIAL.glob("*.yaml")):
        assert path.read_text() in tutorial
