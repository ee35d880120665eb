"""Keys that their own writes keep waking."""

import pytest

from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.writes.samples import API
from tests.support.installation import logged, wait_for_log
from tests.support.objects import becomes

SOURCE = """
import time
from kubeshard import *

class Spec(Fields):
    how: str = ""
    value: int = 0

class Status(Fields):
    checked_at: float = 0
    value: int = 0
    step: int = 0
    conditions: tuple[Condition, ...] = ()

class Widget(Resource, api="test.kubeshard.dev/v1"):
    metadata: FullMetadata
    spec: Spec
    status: Status = field(default_factory=Status)

class ConfigMap(Resource, api="v1"):
    pass

class Service(Resource, api="v1"):
    metadata: FullMetadata

widgets = Controller(
    "widget", Widget, owns=[ConfigMap], watches={Service: by_label("widget")},
    permits=[Permit(Service, "patch")],
)

@widgets.reconcile
def check(widget, ctx):
    how, now = widget.spec.how, time.time()
    ctx.log.info("pass", value=widget.spec.value)
    if how == "steps":
        ctx.patch_status(widget, step=min(widget.status.step + 1, widget.spec.value))
        return
    ctx.again_after(600)
    if how == "apply":
        ctx.apply(ConfigMap, {"metadata": {"name": "c"}, "data": {"same": "1", "at": str(now)}})
    elif how == "client":
        notes = {"metadata": {"annotations": {"at": str(now)}}}
        ctx.client().patch(Service, ctx.key.name, notes)
    else:
        ctx.patch_status(widget, checked_at=now, value=widget.spec.value)
    if how == "failing":
        raise RuntimeError("no")
"""


@pytest.fixture
def worker(site, tmp_path):
    (tmp_path / "checks.py").write_text(SOURCE)
    return site.run(tmp_path / "checks.py")[1]


@pytest.mark.parametrize(
    ("how", "named"),
    [
        ("status", "status.checkedAt of Widget"),
        ("failing", "status.checkedAt of Widget"),
        ("apply", "data.at of ConfigMap"),
        ("client", "metadata.annotations.at of Service"),
    ],
)
def test_a_timestamp_does_not_keep_its_key_busy_or_hold_up_an_edit(site, ns, worker, how, named):
    ns.create("services", "w", {"labels": {"widget": "w"}}, spec={"clusterIP": "None"})
    ns.widget("w", how=how)
    warning = wait_for_log(worker, "keeps waking itself")
    assert f"by writing {named}, so" in warning["event"]
    for value in (1, 2):
        site.wait_until_idle()
        before = len(logged(worker, "^pass$"))
        assert before < 40
        ns.patch("widgets", "w", spec={"value": value})
        becomes(lambda: logged(worker, "^pass$")[-1]["value"], value, timeout=10)
        site.wait_until_idle()
        # A failing key's earlier backoffs may still be running out.
        assert len(logged(worker, "^pass$")) - before <= (3 if how == "failing" else 1)
    assert len(logged(worker, "keeps waking itself")) == 1


def test_a_short_chain_of_steps_is_not_slowed_and_a_long_one_still_ends(site, ns, worker):
    ns.widget("w", how="steps", value=10)
    for goal in (10, 20, 30):
        ns.patch("widgets", "w", spec={"value": goal})
        ns.expect_widget("w", step=goal)
        site.wait_until_idle()
    assert logged(worker, "keeps waking itself") == []
    ns.patch("widgets", "w", spec={"value": 48})
    ns.expect_widget("w", step=48)
    becomes(lambda: site.client.keys("*streaks") + site.client.keys("*echoes*"), [])
    assert len(logged(worker, "keeps waking itself")) == 1


def test_an_edit_that_arrives_together_with_an_echo_is_not_ignored(site, ns, proxy, tmp_path):
    (path := tmp_path / "checks.py").write_text(SOURCE)
    producer, worker = site.run(path)
    site.stop(producer)
    site.launch("producer", path, kubeconfig=site.through(proxy))
    ns.widget("w", how="status")
    wait_for_log(worker, "keeps waking itself")
    site.wait_until_idle()
    proxy.hold("/widgets")
    written = ns.status("widgets", "w")
    site.client.zadd(
        "kubeshard:2:{0}:timers", {f"retry\tmain\twidget\t{ns.name}/w": 1}
    )  # its timer is due
    wait_for(lambda: ns.status("widgets", "w") != written, "the next timestamp")
    ns.patch("widgets", "w", spec={"value": 5})
    proxy.release()
    becomes(lambda: ns.status("widgets", "w")["value"], 5, timeout=10)


INLINE = """
from kubeshard import *

class Status(Fields):
    conditions: tuple[Condition, ...] = ()

class Flow(Resource, api="test.kubeshard.dev/v1"):
    metadata: FullMetadata
    status: Status | None = None

flows = Controller("flow", Flow)

@flows.reconcile
def report(flow, ctx):
    ctx.log.info("pass")
    ctx.patch_status(flow, conditions=with_conditions(flow, Condition(type="Ready", status="True")))
"""


def test_a_status_without_a_subresource_is_written_once(site, lone_redis, tmp_path):
    (tmp_path / "flows.py").write_text(INLINE)
    _, worker = site.run(tmp_path / "flows.py")
    site.apply({"apiVersion": API, "kind": "Flow", "metadata": {"name": "f"}})
    site.settle()
    flow = site.get("flow", "f")
    assert flow["status"]["conditions"][0]["observedGeneration"] == flow["metadata"]["generation"]
    assert len(logged(worker, "^pass$")) == 2
