"""Writes each node's floating IP into its annotation, and removes that when the IP leaves."""

from collections.abc import Mapping

from kubeshard import ApiError, Context
from kubeshard.nodematch import RESERVED_IP, Node
from kubeshard_workers.controllers.flipop.dns import is_ipv4
from kubeshard_workers.controllers.flipop.pool_state import PoolState

# Seconds before the same annotation is written again. The cache needs a moment to show a write, and
# two pools that select the same node must not overwrite each other in a tight loop.
_REWRITE_AFTER = 5


def annotate(state: PoolState, nodes: Mapping[str, Node], ctx: Context) -> None:
    """Tries every node, and then raises the first API error, if there was one."""
    wanted = {
        name: ip
        for ip, address in reversed(state.addresses.items())
        if (name := state.node_of(address)) and is_ipv4(ip)
    }
    shown = {name: node.metadata.annotations.get(RESERVED_IP) for name, node in nodes.items()}
    ours = {*state.addresses, *(ip for ip, _ in state.annotated.values())}
    bearers = {*state.annotated, *(name for name, ip in shown.items() if ip in ours)}
    refusal = None
    for name in (*sorted(bearers - wanted.keys()), *wanted):
        try:
            if name in wanted:
                _set(state, name, wanted[name], shown[name], ctx)
            else:
                _remove(name, ours, ctx)
                state.annotated.pop(name, None)
        except ApiError as error:
            refusal = refusal or (None if error.reason == "NotFound" else error)
    if refusal:
        raise refusal


def _set(state: PoolState, name: str, ip: str, shown: str | None, ctx: Context) -> None:
    known, written_at = state.annotated.get(name, ("", 0))
    rest = written_at + _REWRITE_AFTER - ctx.now()
    if shown == ip:
        state.annotated[name] = ip, 0
    elif known == ip and rest > 0:
        ctx.again_after(rest)
    else:
        ctx.client().patch(Node, name, {"metadata": {"annotations": {RESERVED_IP: ip}}})
        state.annotated[name] = ip, ctx.now()


def _remove(name: str, ours: set[str], ctx: Context) -> None:
    # Read the node from the API server. It may no longer match the selector, and so be missing from
    # the cache, or another pool may have given it an address.
    node = ctx.fetch(Node, name)
    if node and node.metadata.annotations.get(RESERVED_IP) in ours:
        version = node.metadata.resource_version
        metadata = {"resourceVersion": version, "annotations": {RESERVED_IP: None}}
        ctx.client().patch(Node, name, {"metadata": metadata})
