"""Applies `--namespaces` to the controllers of a process."""

from collections.abc import Iterable, Sequence
from typing import Any

from kubeshard.api.confinement import Confinement, Place, checked_namespaces
from kubeshard.api.controller import Controller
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
    return Confinement(namespaces, declared)
