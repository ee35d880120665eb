"""Watches that a pass asks for. Each lasts while some key's latest pass has read it."""

from functools import lru_cache
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from kubeshard.key import scoped
from kubeshard.mapping import Mapping
from kubeshard.resource import Head, Resource
from kubeshard.selector import canonical
from kubeshard.store.inspection import overview
from kubeshard.view import ASKED, Source, View

if TYPE_CHECKING:
    from kubeshard.attempt import Attempt

R = TypeVar("R", bound=Resource)

MOST_NAMES, MOST_NAME_CHARACTERS = 5_000, 250_000
"""In the `names` and `namespaces` of one scope, of which every process holds a copy."""

ALL = ""
"""The one key under which such a view keeps its objects."""


class Scope(msgspec.Struct, frozen=True, array_like=True):
    """What a producer needs to build the same view as the worker that asked."""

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


@lru_cache(maxsize=256)
def asked_view(resource: type[Resource], scope: Scope) -> View:
    namespaces, names = set(scope.namespaces or ()), set(scope.names or ())

    def keys(head: Head, _: object) -> list[str]:
        metadata = head.metadata
        inside = not namespaces or metadata.namespace in namespaces
        named = not names or metadata.name in names or metadata.full_name in names
        return [ALL] if inside and named else []

    tag = blake2b(msgspec.msgpack.encode(scope), digest_size=6).hexdigest()
    source = Source(
        scope.api,
        scope.kind,
        canonical(scope.selector),
        namespace=min(namespaces) if len(namespaces) == 1 else "",
        tag=tag,  # a watch of its own, so that asking makes no other view list again
    )
    return View(ASKED, resource, Mapping(tag, keys), source=source, wakes=scope.wakes)


class Watched(Generic[R]):
    """Every read raises `Incomplete` until the objects have been listed."""

    def __init__(self, attempt: "Attempt", resource: type[R], scope: Scope) -> None:
        self._attempt = attempt
        self._view = asked_view(resource, scope)
        self._scope = scope
        self._is_empty = () in (scope.namespaces, scope.names)
        """Nothing can be in it, so no watch is asked for."""

    def all(self) -> list[R]:
        return [] if self._is_empty else self._view.load(self._ask())

    def names(self) -> list[str]:
        """Each object's `full_name`."""
        names = [] if self._is_empty else self._ask("HKEYS")
        return [name.decode() for name in names]

    def count(self) -> int:
        return 0 if self._is_empty else int(self._ask("HLEN"))

    def get(self, full_name: str) -> R | None:
        """For the keys in `wakes`: this neither keeps the watch nor follows its other objects."""
        if self._is_empty:
            return None
        claim = self._attempt.claim
        wanted = scoped(claim.key.cluster, self._view.name).encode(), full_name.encode()
        body = next((body for view, name, body in claim.named if (view, name) == wanted), None)
        if not isinstance(body, bytes):
            body = self._attempt.read(self._view, ALL, "HGET", full_name)
        return self._view.load([body])[0] if body else None

    def trouble(self) -> str:
        """What its producer last complained of, such as a permission. It is dear to ask."""
        mine = self._attempt.claim.key.cluster, str(self._view.source)
        watches = overview(self._attempt.queue.store).watches
        return "".join(each.trouble for each in watches if (each.cluster, each.watch) == mine)

    def _ask(self, *command: str) -> Any:
        request = {
            "key": self._attempt.claim.key.stored,
            "token": self._attempt.claim.token,
            "watch": scoped(self._attempt.claim.key.cluster, str(self._view.source)),
            "scope": msgspec.msgpack.encode(self._scope),
        }
        return self._attempt.read(self._view, ALL, *command, asking=request)
