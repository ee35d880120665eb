"""Whether a node is enabled. The producer applies the selectors; the rest is decided here."""

from collections.abc import Iterable
from typing import NamedTuple

from kubeshard.api.permit import Permit
from kubeshard.nodematch.match import Match
from kubeshard.nodematch.views import Condition, Node, Pod
from kubeshard.reconcile.context import Context

PERMITS = (Permit(Node, "list"), Permit(Pod, "list", namespace="*"))

_READ_ONE_BY_ONE = 5
_CONFIRM_AGAIN = 5
_READY = Condition(type="Ready", status="True")


class Survey(NamedTuple):
    nodes: dict[str, Node]
    """All the nodes that `node_label` selects, by name."""
    enabled: list[Node]
    """Sorted by name."""


def survey(ctx: Context, match: Match, relied_on: Iterable[str] = ()) -> Survey:
    """Finds the selected and the enabled nodes in the cache.

    The controller needs `asks=[Node, Pod]` and `PERMITS`. Its key runs again when the nodes or pods
    change.

    The watches of nodes and pods can lag behind each other. So a node that is named in `relied_on`
    stays enabled until a read from the API server confirms that it no longer is.
    """
    pods: list[Pod] = []
    try:
        nodes = ctx.watch(Node, match.node_label).all()
    finally:  # so that the pods are listed at the same time as the nodes, and not after them
        if match.needs_pod:
            pods = ctx.watch(Pod, match.pod_label, namespaces=match.pod_namespace or None).all()
    cached = _judge(match, nodes, pods)
    if not (leaving := set(relied_on).difference(node.metadata.name for node in cached.enabled)):
        return cached
    names = leaving if len(leaving) <= _READ_ONE_BY_ONE else [""]
    live = (node for name in names for node in survey_live(ctx, match, name).enabled)
    if not (
        staying := {node.metadata.name: node for node in live if node.metadata.name in leaving}
    ):
        return cached
    ctx.again_after(_CONFIRM_AGAIN)
    enabled = sorted([*cached.enabled, *staying.values()], key=lambda node: node.metadata.name)
    return Survey(cached.nodes | staying, enabled)


def survey_live(ctx: Context, match: Match, name: str = "") -> Survey:
    """Like `survey`, but reads from the API server. With `name`, it reads only that node."""
    client = ctx.client()
    found = client.list(Node, match.node_label, fields=name and f"metadata.name={name}")
    nodes = [Node.from_dict(node) for node in found]
    if not (match.needs_pod and any(map(_is_up, nodes))):
        return _judge(match, nodes, ())
    on_it = name and f"spec.nodeName={name}"
    pods = client.list(Pod, match.pod_label, match.pod_namespace, fields=on_it)
    return _judge(match, nodes, map(Pod.from_dict, pods))


def _judge(match: Match, nodes: list[Node], pods: Iterable[Pod]) -> Survey:
    hosts = {pod.spec.node_name for pod in pods if pod.status.phase == "Running" and _is_up(pod)}
    enabled = [
        node
        for node in nodes
        if (node.metadata.name in hosts or not match.needs_pod)
        and node.spec.provider_id
        and _is_up(node)
        and all(any(each.covers(taint) for each in match.tolerations) for taint in node.spec.taints)
    ]
    enabled.sort(key=lambda node: node.metadata.name)
    return Survey({node.metadata.name: node for node in nodes}, enabled)


def _is_up(obj: Node | Pod) -> bool:
    return obj.metadata.deletion_timestamp is None and _READY in obj.status.conditions
