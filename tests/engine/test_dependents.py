"""What any controller gets by declaring what it owns."""

from kubeshard_cli.sandbox.waiting import wait_for
from tests.support import kubeclusters as kc
from tests.support.installation import wait_for_log
from tests.support.objects import becomes
from tests.support.servers import Audit

OWNER = """
from kubeshard import Controller, Fields, Resource

class Spec(Fields):
    value: int = 0

class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec

class ConfigMap(Resource, api="v1"):
    pass

widgets = Controller("owner", Widget, owns=[ConfigMap])

@widgets.reconcile
def scale(widget, ctx):
    have = {each.metadata.name: each for each in ctx.related(ConfigMap)}
    wanted = {f"{widget.metadata.name}-{index}" for index in range(widget.spec.value)}
    ctx.log.info(f"{widget.metadata.name} has {sorted(have)}")
    ctx.delete(each for name, each in have.items() if name not in wanted)
    ctx.create(ConfigMap, ({"metadata": {"name": name}} for name in wanted - have.keys()))
"""
LABELS = {"app.kubernetes.io/managed-by": "owner"}


def controlled_by(owner, **changes):
    reference = {name: owner[name] for name in ("apiVersion", "kind")}
    reference |= {name: owner["metadata"][name] for name in ("name", "uid")}
    return {"labels": LABELS, "ownerReferences": [reference | {"controller": True} | changes]}


def test_only_dependents_of_this_very_owner_count_and_a_move_wakes_both(site, ns, tmp_path):
    (tmp_path / "owner.py").write_text(OWNER)
    _, worker = site.start_all(tmp_path / "owner.py")
    a, b = ns.widget("a", value=2), ns.widget("b", value=0)
    kc.expect_names(ns, "configmaps", ["a-0", "a-1"])
    assert ns.get("configmaps", "a-0")["metadata"]["labels"] == LABELS
    others = {
        "earlier-namesake": {"uid": "earlier"},
        "other-group": {"apiVersion": "example.com/v1"},
        "other-kind": {"kind": "Gadget"},
        "not-controlled": {"controller": False},
    }
    for name, changes in others.items():
        ns.create("configmaps", name, controlled_by(a, **changes))

    audit = Audit(site.server)
    ns.patch("configmaps", "a-1", metadata=controlled_by(b))
    wait_for_log(worker, r"^b has \['a-1'\]")  # which deletes it, and then `a` makes it again
    wait_for(lambda: audit.requests("delete"), "the delete")
    kc.expect_names(ns, "configmaps", ["a-0", "a-1", *others])
    ns.patch("widgets", "a", spec={"value": 0})
    kc.expect_names(ns, "configmaps", others)
    site.wait_until_idle()
    assert {each["objectRef"]["name"] for each in audit.requests("delete")} == {"a-0", "a-1"}


KEEPS_A_SECRET = """
from kubeshard import Controller, Resource
from tests.support.widget_controller import Widget

class Secret(Resource, api="v1"):
    pass

keeper = Controller("keeper", Widget, owns=[Secret])

@keeper.reconcile
def keep(widget, ctx):
    ctx.apply(Secret, {"metadata": {"name": "s"}, "stringData": {"password": "1"}})
"""


def test_an_edit_of_an_applied_secret_is_repaired(site, ns, tmp_path):
    (tmp_path / "keeper.py").write_text(KEEPS_A_SECRET)
    site.start_all(tmp_path / "keeper.py")
    ns.widget("w")
    site.settle()
    ns.patch("secrets", "s", stringData={"password": "2"})
    becomes(lambda: ns.get("secrets", "s")["data"], {"password": "MQ=="}, timeout=10)
