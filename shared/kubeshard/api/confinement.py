"""What `--namespaces` confines an installation to.

Each namespace gets watches of its own, since a Role allows no other kind. Whatever lies outside is
refused with an error, and never reads as absent.
"""

import re
from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

from kubeshard.api.controller import Controller
from kubeshard.errors import ApiError, SetupError

MOST_NAMESPACES = 100
"""Each takes a thread and a connection for every kind that is watched."""

_SERVING = " serving "


class Place(NamedTuple):
    """Where objects of one kind are. A cluster-scoped kind has no namespace."""

    namespace: str
    group: str
    plural: str


class Confinement(NamedTuple):
    namespaces: tuple[str, ...]
    declared: frozenset[Place]
    """What the controllers declare outside those namespaces. As in RBAC, `*` stands for any."""

    def allows(self, place: Place) -> bool:
        return place.namespace in self.namespaces or not self.declared.isdisjoint(
            product([place.namespace], [place.group, "*"], [place.plural, "*"])
        )

    def check(self, cluster: str, place: Place) -> None:
        """Raises what the API server would answer to an account that has only the printed roles."""
        if self.allows(place):
            return
        if place.namespace:
            where = f"in the namespace {place.namespace}"
            remedy = "Add it to --namespaces, or give the controller a `Permit` that names it."
        else:
            where = "of the whole cluster"
            remedy = (
                "Name a namespace or, if the kind has none, give the controller a `Permit` for a "
                "view with `namespaced=False`."
            )
        raise ApiError(
            f"the {place.plural} {where} are out of reach, as this installation serves only "
            f"{', '.join(self.namespaces)}. {remedy}",
            403,
            "Forbidden",
            cluster=cluster,
        )


def checked_namespaces(given: Iterable[str]) -> tuple[str, ...]:
    """Sorted, so that processes agree whatever order each was given."""
    namespaces = tuple(sorted(set(given)))
    if len(namespaces) > MOST_NAMESPACES:
        raise SetupError(
            f"--namespaces takes at most {MOST_NAMESPACES} names: "
            "serve the whole cluster, or run several installations"
        )
    for name in namespaces:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise SetupError(
                f"{name!r} cannot name a namespace: give --namespaces whole names, as in shop,blog"
            )
    return namespaces


def identity_with(namespaces: Iterable[str], uid: str) -> str:
    """A cluster with other namespaces counts as another cluster.

    So processes that disagree about the list do not work together, and a change of the list starts
    from an empty cache and queue, in which no key of a namespace that has left can remain.
    """
    return uid + _SERVING + ",".join(namespaces)


def namespaces_in(identity: str) -> tuple[str, ...]:
    """Empty if the whole cluster is served."""
    _, is_confined, listed = identity.rpartition(_SERVING)
    return tuple(listed.split(",")) if is_confined else ()


def is_served(controller: Controller[Any], key_name: str) -> bool:
    """False for a key that is about a namespace which is not watched, and so would look empty.

    That can be told only of the built-in mappings, since a key function may give any name.
    """
    if not (served := controller.own_view.namespaces):
        return True
    namespace, slash, _ = key_name.partition("/")
    if namespace in served:
        return True
    split = (view for view in controller.views.values() if view.is_split)
    mappings = {view.mapping.identity.partition(" ")[0] for view in split}
    if slash:
        return mappings.isdisjoint(("name", "label"))
    return not ("namespace" in mappings or is_about_namespaces(controller))


def is_about_namespaces(controller: Controller[Any]) -> bool:
    """Whether each key is a Namespace object."""
    return controller.has_key_per_object and controller.own_view.source[:2] == ("v1", "Namespace")
