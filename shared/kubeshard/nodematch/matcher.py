"""A controller that calls the user's code (the action) when nodes are enabled or disabled.

It has one key in each cluster.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from kubeshard.api.controller import Controller
from kubeshard.api.mapping import by_cluster
from kubeshard.api.permit import Permit
from kubeshard.api.resource import Resource
from kubeshard.errors import SetupError
from kubeshard.key import Key
from kubeshard.log import log
from kubeshard.nodematch.match import Match, match_problem
from kubeshard.nodematch.verdict import survey
from kubeshard.nodematch.views import RESERVED_IP, Node, Pod
from kubeshard.reconcile.context import Context

_RESYNC = 270  # with jitter added, the key still runs at least every five minutes


class NodeEnableDisabler(Protocol):
    """The action of a `NodeMatcher`.

    Both methods must be idempotent. Calls for one cluster never overlap.

    An action may also have `prime_nodes(*nodes)`. It is then called instead of `enable_nodes`
    whenever the matcher passes the full list of enabled nodes. Only from that list can the action
    learn of nodes that were disabled while Redis had lost its data.
    """

    def enable_nodes(self, *nodes: Node) -> None: ...

    def disable_nodes(self, *nodes: Node) -> None: ...


class Namespace(Resource, api="v1"):
    pass


class Told(msgspec.Struct):
    """The key's record: the enabled nodes that the action was last told of, and the criteria."""

    match: Match
    nodes: dict[str, Node]


class NodeMatcher(Controller[Namespace]):
    """Tells an action which nodes are enabled.

    `action` is called with each pass's context, and returns the object to notify. It can be a class
    whose constructor takes the context.
    """

    def __init__(
        self,
        name: str,
        match: Match | None,
        action: Callable[[Context], NodeEnableDisabler],
        *,
        permits: Sequence[Permit] = (),
    ) -> None:
        if match and (problem := match_problem(match)):
            raise SetupError(f"node matcher {name}: {problem}")
        self.name, self._action, self._permits = name, action, permits
        self.set_criteria(match)

    def set_criteria(self, match: Match | None) -> None:
        """Replaces the criteria. Call it while the module loads.

        If `match` is invalid, an error is logged and the matcher is left with no criteria.
        """
        if match and (problem := match_problem(match)):
            log.error(f"the node matcher's criteria are dropped: {problem}", controller=self.name)
            match = None
        self._match = match and msgspec.convert(msgspec.to_builtins(match), Match)
        asks: list[type[Resource]] = [Node, Pod] if match and match.needs_pod else [Node]
        super().__init__(
            self.name,
            Namespace,
            key=by_cluster(salt=repr(self._match)),  # so that new criteria run the key
            read_only=True,
            asks=asks,
            record=Told,
            resync=_RESYNC,
            events=False,
            permits=[*self._permits, *(Permit(each, "list") for each in asks)],
        )
        self.reconcile_key(self._tell)

    def is_criteria_equal(self, match: Match) -> bool:
        return self._match is not None and (
            msgspec.json.encode(match) == msgspec.json.encode(self._match)
        )

    def get_node_by_name(self, ctx: Context, name: str) -> Node | None:
        """The cached node, enabled or not, if `node_label` selects it."""
        return ctx.watch(Node, self._match.node_label).get(name) if self._match else None

    def _tell(self, _: Key, ctx: Context) -> None:
        if (match := self._match) is None:
            ctx.log.warning("the node matcher has no criteria, and does nothing")
            return
        told, action = ctx.recall(Told), self._action(ctx)
        nodes, enabled = survey(ctx, match, told.nodes if told else ())
        before, now = told.nodes if told else {}, {node.metadata.name: node for node in enabled}
        leaving = [
            nodes[name] if _same_machine(old, nodes.get(name)) else old
            for name, old in before.items()
            if not _same_machine(old, now.get(name))
        ]
        if leaving:
            with ctx.outside():
                action.disable_nodes(*leaving)
            for node in leaving:
                del before[node.metadata.name]
            ctx.put(told)
        if told is None or told.match != match or ctx.after_stray:
            with ctx.outside():
                getattr(action, "prime_nodes", action.enable_nodes)(*enabled)
        elif news := [node for node in enabled if _is_news(before.get(node.metadata.name), node)]:
            with ctx.outside():
                action.enable_nodes(*news)
        if (latest := Told(match, now)) != told:
            ctx.put(latest)


def _same_machine(old: Node, new: Node | None) -> bool:
    return new is not None and new.spec.provider_id == old.spec.provider_id


def _is_news(old: Node | None, new: Node) -> bool:
    def reach(node: Node) -> object:
        metadata = node.metadata
        return metadata.uid, metadata.annotations.get(RESERVED_IP), node.status.addresses

    return old is None or reach(old) != reach(new)
