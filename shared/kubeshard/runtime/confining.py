"""Applies `--namespaces` to the controllers of a process."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from kubeshard.api.confinement import Confinement, Place, checked_namespaces, is_served
from kubeshard.api.controller import Controller
from kubeshard.api.mapping import Mapping
from kubeshard.api.resource import Head
from kubeshard.api.view import confined
from kubeshard.manifests.permissions import rules_of


def confine(controllers: Sequence[Controller[Any]], given: Iterable[str]) -> Confinement | None:
    """Replaces their views, and returns what their clusters are to allow. None for no limit."""
    if not (namespaces := checked_namespaces(given)):
        return None
    declared = frozenset(
        Place(rule.namespace, rule.group, rule.resource.partition("/")[0])
        for rule in rules_of(controllers, namespaces)
        if rule.namespace not in namespaces
    )
    for each in controllers:
        each.views = {kind: confined(view, namespaces) for kind, view in each.views.items()}
        each.own_view = each.views[each.resource]
        each.shares = [confined(view, namespaces) for view in each.shares]
        for view in each.views.values():
            view.mapping = _to_served_keys(view.mapping, each)
    return Confinement(namespaces, declared)


def _to_served_keys(mapping: Mapping, controller: Controller[Any]) -> Mapping:
    """Keys that will not be reconciled are not woken either, or they would show as successes."""

    def keys(head: Head, obj: object) -> list[str] | None:
        names = mapping.keys(head, obj)
        return names and [name for name in names if is_served(controller, name)]

    return replace(mapping, keys=keys)
