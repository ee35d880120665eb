"""The least that a controller's producers and workers must be allowed, from its declaration."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from kubeshard.resource import Resource

if TYPE_CHECKING:
    from kubeshard.controller import Controller


class Permit(NamedTuple):
    """What a controller does beyond its declared views, as in `Permit(Node, "get patch")`."""

    resource: type[Resource] | str
    """A view, or a name such as `deployments.apps` or `pods/status`."""
    verbs: str
    """`watch` lets producers list and watch; the others are for workers."""
    names: tuple[str, ...] = ()
    namespace: str = ""
    hub: bool = False
    """It is needed in the cluster that a mapping's `at` names, not in those that are served."""


class Rule(NamedTuple):
    role: str
    hub: bool
    namespace: str
    group: str
    resource: str
    names: tuple[str, ...]


def rules_of(controllers: Iterable["Controller[Any]"]) -> dict[Rule, list[str]]:
    """Each with its verbs. The role is `producer` or `worker`."""
    verbs: defaultdict[Rule, set[str]] = defaultdict(set)
    for permit in (permit for controller in controllers for permit in _permits(controller)):
        named, _, subresource = _name_of(permit.resource).partition("/")
        plural, _, group = named.partition(".")
        resource = f"{plural}/{subresource}".removesuffix("/")
        rule = Rule("worker", permit.hub, permit.namespace, group, resource, permit.names)
        for verb in permit.verbs.split():
            if verb == "watch":
                verbs[rule._replace(role="producer")] |= {"list", "watch"}
                # Its UID identifies the cluster.
                verbs[Rule("producer", permit.hub, "", "", "namespaces", ("kube-system",))] |= {
                    "get"
                }
            else:
                verbs[rule].add(verb)
    return {rule: sorted(verbs[rule]) for rule in sorted(verbs)}


def policy_rule(rule: Rule, verbs: list[str]) -> dict[str, object]:
    names = {"resourceNames": list(rule.names)} if rule.names else {}
    return {"apiGroups": [rule.group], "resources": [rule.resource], **names, "verbs": verbs}


def _permits(controller: "Controller[Any]") -> Iterator[Permit]:
    own = _name_of(controller.resource)
    for view in (*controller.views.values(), *controller.shares):
        names, hub = tuple(filter(None, [view.source.name])), view.mapping.at is not None
        yield Permit(view.resource, "watch", names, hub=hub)
        if view.written:  # a write that got no reply is settled by a read
            yield Permit(view.resource, "get", names, hub=hub)
        if view.owned:
            yield Permit(view.resource, "get create patch delete")
            # Some clusters ask for this before an owner reference may block deletion.
            yield Permit(f"{own}/finalizers", "update")
    if controller.own_view.written and "status" in controller.resource.__struct_fields__:
        yield Permit(f"{own}/status", "patch")
    if controller.finalizer:
        yield Permit(own, "patch")
    if controller.component:
        yield Permit("events", "create patch")
    yield from (Permit(each, "watch") for each in controller.asks if hasattr(each, "__api__"))
    yield from controller.permits


def _name_of(resource: type[Resource] | str) -> str:
    if isinstance(resource, str):
        return resource
    return f"{resource.__plural__}.{resource.__api__.rpartition('/')[0]}".removesuffix(".")
