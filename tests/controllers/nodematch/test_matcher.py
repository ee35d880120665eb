"""A node matcher of one's own."""

from kubeshard.nodematch import RESERVED_IP
from tests.support.installation import logged, wait_for_log
from tests.support.nodes import CORDON, ready
from tests.support.objects import becomes
from tests.support.servers import ROOT, Audit

MATCHER = """
from kubeshard.nodematch import Match, NodeMatcher

class Teller:
    def __init__(self, ctx):
        self.ctx = ctx

    def enable_nodes(self, *nodes):
        self.tell("+", nodes)

    def disable_nodes(self, *nodes):
        self.tell("-", nodes)

    def tell(self, sign, nodes):
        found = [matcher.get_node_by_name(self.ctx, node.metadata.name) for node in nodes]
        names = "".join(node.metadata.name[-1] for node in nodes)
        self.ctx.log.info("told", call=sign + names, found=[node is not None for node in found])

matcher = NodeMatcher("teller", Match(node_label={selector!r}), Teller)
"""


def calls(*workers):
    records = [record for worker in workers for record in logged(worker, "^told$")]
    return [record["call"] for record in sorted(records, key=lambda record: record["timestamp"])]


def test_the_action_hears_of_each_change_once_whichever_worker_runs(site, nodes, tmp_path):
    (path := tmp_path / "teller.py").write_text(MATCHER.format(selector=nodes.selector))
    audit = Audit(site.server)
    _, *workers = site.start_all(path, workers=2)
    expected = []

    def expect(*more):
        expected.extend(more)
        becomes(lambda: calls(*workers), expected)

    expect("+")
    nodes.add("a")
    expect("+a")
    nodes.add("b", status=ready("False"))
    nodes.edit("a", metadata={"labels": {"unrelated": "change"}})
    nodes.edit("a", metadata={"annotations": {RESERVED_IP: "9.9.9.9"}})
    expect("+a")
    nodes.edit("a", status={"addresses": []})
    expect("+a")
    nodes.edit("a", spec={"taints": [CORDON]})
    expect("-a")
    nodes.edit("a", status=ready("False"))
    nodes.edit("b", status=ready())
    expect("+b")
    nodes.remove("b")
    expect("-b")
    found = {r["call"]: r["found"] for worker in workers for r in logged(worker, "^told$")}
    assert (found["-a"], found["-b"]) == ([True], [False])
    assert audit.requests("list", "watch", resource="pods") == []


def test_a_replaced_machine_and_new_criteria(site, nodes, tmp_path):
    nodes.add("b", "a")
    nodes.add("c", labels={"tier": "edge"})
    (path := tmp_path / "teller.py").write_text(MATCHER.format(selector=nodes.selector))
    producer, worker = site.start_all(path)
    becomes(lambda: calls(worker), ["+abc"])
    site.stop(producer)
    nodes.remove("a")
    nodes.add("a")
    producer = site.launch("producer", path)
    becomes(lambda: calls(worker), ["+abc", "-a", "+a"])
    site.stop(producer, worker)
    path.write_text(MATCHER.format(selector=f"{nodes.selector},tier=edge"))
    _, worker = site.start_all(path)
    becomes(lambda: calls(worker), ["-ab", "+c"])


def test_the_example_labels_healthy_nodes_even_across_a_flush(site, nodes):
    def labelled():
        return [name for name in "ab" if "example.com/serving" in nodes.metadata(name)["labels"]]

    nodes.add("a", "b", labels={"example.com/pool": "ingress"})
    producer, _ = site.start_all(example := ROOT / "examples/label_nodes.py")
    becomes(labelled, ["a", "b"])
    nodes.edit("a", status=ready("False"))
    becomes(labelled, ["b"])
    producer.kill()
    nodes.edit("a", status=ready())
    nodes.edit("b", status=ready("False"))
    site.client.flushall()
    site.launch("producer", example)
    becomes(labelled, ["a"])


def test_without_criteria_it_only_warns(site, tmp_path):
    text = MATCHER.format(selector="") + 'matcher.set_criteria(Match(pod_label="("))'
    (path := tmp_path / "teller.py").write_text(text)
    _, worker = site.start_all(path)
    wait_for_log(worker, "criteria are dropped: parsing pod selector")
    wait_for_log(worker, "has no criteria")
    assert calls(worker) == []
