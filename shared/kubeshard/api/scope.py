"""The objects that a call of `ctx.watch` chooses, and the view that holds them."""

from functools import lru_cache
from hashlib import blake2b

import msgspec

from kubeshard.api.mapping import Mapping
from kubeshard.api.resource import Head, Resource
from kubeshard.api.selector import canonical
from kubeshard.api.view import ASKED, Source, View

MOST_NAMES, MOST_NAME_CHARACTERS = 5_000, 250_000
"""Limits on one scope's `names` and `namespaces` together, since every process holds a copy."""

ALL = ""
"""A view from `ctx.watch` caches all its objects under this one key."""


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
        tag=tag,  # a separate watch, so that adding this view makes no other view list again
    )
    return View(ASKED, resource, Mapping(tag, keys), source=source, wakes=scope.wakes)
