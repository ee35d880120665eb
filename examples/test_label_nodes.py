from pathlib import Path


def test_a_node_has_the_label_while_it_is_ready(kubeshard):
    kubeshard.run(Path(__file__).with_name("label_nodes.py"))
    metadata = {"name": "a", "labels": {"example.com/pool": "ingress"}}
    node = {"metadata": metadata, "spec": {"providerID": "test://a"}}
    kubeshard.apply({"apiVersion": "v1", "kind": "Node"} | node)
    for ready in (True, False):
        status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
        kubeshard.patch("node", "a", status=status)
        kubeshard.settle()
        assert ("example.com/serving" in kubeshard.get("node", "a")["metadata"]["labels"]) == ready
