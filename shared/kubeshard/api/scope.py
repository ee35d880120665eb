"""The objects that a call of `ctx.watch` chooses, and the view that such scopes share."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from kubeshard.api.fingerprint import fingerprint
from kubeshard.api.mapping import Mapping
from kubeshard.api.resource import Head, Resource
from kubeshard.api.selector import Selector
from kubeshard.api.view import ASKED, Source, View

MOST_NAMES, MOST_NAME_CHARACTERS = 5_000, 250_000
"""Limits on one scope's `names` and `namespaces` together, since every process holds a copy."""

ALL = ""
"""A shared view caches the bodies of all its objects under this one key."""


class Scope(msgspec.Struct, frozen=True, array_like=True):
    """The arguments of one call of `ctx.watch`."""

    template: str
    api: str
    kind: str
    selector: str
    namespaces: tuple[str, ...] | None
    """None stands for all, here and in `names`."""
    names: tuple[str, ...] | None
    wakes: tuple[str, str] | None

    def __post_init__(self) -> None:
        given = (*(self.namespaces or ()), *(self.names or ()))
        if len(given) > MOST_NAMES or sum(map(len, given)) > MOST_NAME_CHARACTERS:
            raise ValueError(
                f"the list of names is longer than the limit of {MOST_NAMES:,} names or "
                f"{MOST_NAME_CHARACTERS:,} characters; give the objects a label in common, "
                "and select that"
            )


class ScopeMatcher:
    """Says whether a scope chooses an object."""

    def __init__(self, scope: Scope) -> None:
        self.selector = Selector.parse(scope.selector)
        self.namespaces = None if scope.namespaces is None else frozenset(scope.namespaces)
        self.names = None if scope.names is None else frozenset(scope.names)
        self.namespace = _only_namespace(scope)
        """The namespace that all its objects are in, or "" if they may be in several."""
        self.name = _only({name.rpartition("/")[2] for name in scope.names or ()})
        """The same for their name."""

    def matches(self, head: Head) -> bool:
        metadata, names = head.metadata, self.names
        return (
            (self.namespaces is None or metadata.namespace in self.namespaces)
            and (names is None or metadata.name in names or metadata.full_name in names)
            and self.selector.matches(metadata.labels)
        )


class AskedKind(NamedTuple):
    """Scopes that agree in this share a watch. A producer builds the view from it."""

    template: str
    api: str
    kind: str
    has_versions: bool
    namespace: str = ""
    """Set only if the producers may not watch the whole cluster."""


class SharedView(View):
    def __init__(self, resource: type[Resource], asked: AskedKind) -> None:
        self.asked = asked
        # The tag sets the watch apart, so that its coming and going makes no other view list again.
        tag = fingerprint(repr((asked.template, asked.has_versions)))
        source = Source(asked.api, asked.kind, "", namespace=asked.namespace, tag=tag)
        mapping = Mapping(tag, lambda *_: [ALL])
        super().__init__(ASKED, resource, mapping, source=source, has_versions=asked.has_versions)

    def in_namespace(self, namespace: str) -> "SharedView":
        return shared_view(self.resource, self.asked._replace(namespace=namespace))


shared_view = lru_cache(maxsize=1024)(SharedView)


class AskedScope:
    """A scope, and the views that may hold its objects."""

    def __init__(self, resource: type[Resource], scope: Scope, *, by_role: bool = False) -> None:
        """With `by_role`, the watch of the whole cluster is not even tried."""
        self.scope = scope
        self.packed = msgspec.msgpack.encode(scope)
        self.id = blake2b(self.packed, digest_size=7).hexdigest()
        asked = AskedKind(scope.template, scope.api, scope.kind, scope.wakes is not None)
        self.views = [shared_view(resource, asked)]
        """That of the whole cluster, and that of the scope's namespace if it has just one."""
        if namespace := _only_namespace(scope):
            self.views.append(self.views[0].in_namespace(namespace))
        if by_role:
            del self.views[0]


def is_plain(name: str) -> bool:
    """Whether it can go into a path or a field selector as it is. All namespaces' names can."""
    return bool(re.fullmatch(r"[a-z0-9][-a-z0-9.]{0,252}", name))


def _only_namespace(scope: Scope) -> str:
    found = _only(set(scope.namespaces or (name.rpartition("/")[0] for name in scope.names or ())))
    return found if is_plain(found) else ""


def _only(values: set[str]) -> str:
    return values.pop() if len(values) == 1 else ""
