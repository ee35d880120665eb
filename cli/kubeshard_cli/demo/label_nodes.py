"""Labels the healthy nodes of an ingress pool: `kubeshard run --controllers label_nodes.py`."""

from kubeshard import ApiError, Context, Permit
from kubeshard.nodematch import Match, Node, NodeMatcher

LABEL = "example.com/serving"


class Labeller:
    def __init__(self, ctx: Context) -> None:
        self.client = ctx.client()

    def enable_nodes(self, *nodes: Node) -> None:
        for node in nodes:
            self.label(node.metadata.name, "true")

    def disable_nodes(self, *nodes: Node) -> None:
        for node in nodes:
            self.label(node.metadata.name, None)

    def prime_nodes(self, *nodes: Node) -> None:
        """These are all the enabled nodes, so any other that has the label must lose it."""
        labelled = {node["metadata"]["name"] for node in self.client.list(Node, LABEL, whole=False)}
        self.enable_nodes(*(node for node in nodes if node.metadata.name not in labelled))
        for name in labelled - {node.metadata.name for node in nodes}:
            self.label(name, None)

    def label(self, name: str, value: str | None) -> None:
        try:
            self.client.patch(Node, name, {"metadata": {"labels": {LABEL: value}}})
        except ApiError as error:
            if error.reason != "NotFound":  # a deleted node needs nothing
                raise


serving = NodeMatcher(
    "serving",
    Match(node_label="example.com/pool=ingress"),
    Labeller,
    permits=[Permit(Node, "list patch")],
)
