"""Declared views and controllers, tried on the real API server."""

from kubeshard.api.mapping import by_name
from kubeshard.api.view import View
from kubeshard.kube.schema import unknown_fields
from kubeshard.runtime.loading import installed_names, load_controllers
from tests.support.installation import wait_for_log
from tests.support.objects import container
from tests.support.servers import ROOT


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
