"""Whether a node is enabled. The API server applies the selectors; the rest is decided here."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from kubeshard.context import Context
from kubeshard.nodematch.match import Match
from kubeshard.nodematch.views import Condition, Node, Pod

_READY = Condition(type="Ready", status="True")


class Survey(NamedTuple):
    nodes: dict[str, Node]
    """By name, all that `node_label` selects."""
    enabled: list[Node]
    """Sorted by name."""


def survey(ctx: Context, match: Match) -> Survey:
    """From the cache, for a controller with `asks=[Node, Pod]`. A change wakes the key."""
    nodes = ctx.watch(Node, match.node_label).all()
    namespaces = filter(None, [match.pod_namespace])
    pods = ctx.watch(Pod, match.pod_label, namespaces=namespaces).all() if match.needs_pod else []
    return _judge(match, nodes, pods)


def survey_live(ctx: Context, match: Match) -> Survey:
    """From the API server, which needs `list` on nodes and pods."""
    client = ctx.client()
    nodes = client.list(Node, match.node_label)
    pods = client.list(Pod, match.pod_label, match.pod_namespace) if match.needs_pod else ()
    return _judge(
        match,
        [msgspec.convert(node, Node) for node in nodes],
        (msgspec.convert(pod, Pod) for pod in pods),
    )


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
