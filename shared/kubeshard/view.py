"""A view: one controller's typed slice of one resource, on its way into and out of Redis."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import blake2b
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import inspect as types
from msgspec.structs import force_setattr

from kubeshard.applied import Applied, applied_to
from kubeshard.errors import Misfit, SetupError
from kubeshard.mapping import Mapping, describe
from kubeshard.resource import Head, Resource
from kubeshard.selector import Selector

SHARED = "_shared"
"""In place of a controller, for a view that any of them may read by name."""

ASKED = "_asked"
"""Likewise, for one that passes have asked for."""

R = TypeVar("R", bound=Resource)

_BUNDLED = ("kubeshard.", "kubeshard_workers.")
_encode = msgspec.msgpack.Encoder(order="deterministic").encode


class Source(NamedTuple):
    """What a watch follows. Views with the same source share one."""

    api: str
    kind: str
    selector: str
    namespace: str = ""
    name: str = ""
    tag: str = ""

    def __str__(self) -> str:
        marks = ("?", " in ", " named ", "#")
        details = (mark + part for mark, part in zip(marks, self[2:], strict=True) if part)
        return f"{self.api}/{self.kind}{''.join(details)}"


class Entry(NamedTuple):
    """An object as it is cached."""

    keys: list[str] | None
    digest: bytes
    """Covers everything but the resourceVersion: while it is the same, nobody is woken."""
    body: bytes
    problem: str = ""
    """Why the object does not fit. The body then holds this text, so reading it raises."""


class Dependent(msgspec.Struct, Generic[R], array_like=True, gc=False):
    """How an owned object is cached, whatever its view declares."""

    owner_uid: str
    terminating: bool
    obj: R
    applied: Applied | None


class View:
    def __init__(
        self,
        controller: str,
        resource: type[Resource],
        mapping: Mapping,
        *,
        written: bool = False,
        owned: bool = False,
        source: Source | None = None,
        wakes: tuple[str, str] | None = None,
        salt: str = "",
    ) -> None:
        """`wakes` is a controller and a prefix: each object's every change wakes a key so named.

        `salt` describes what else must match between a producer and a worker.
        """
        if not (source or hasattr(resource, "__api__")):
            name = resource.__name__
            raise SetupError(f'{name} names no API: declare `class {name}(Resource, api="...")`')
        self.controller = controller
        self.resource = resource
        self.mapping = mapping
        self.written = written
        """The controller's own resource, whose versions are kept current."""
        self.owned = owned
        self.wakes = wakes
        self.source = source or Source(
            resource.__api__,
            resource.__kind__,
            mapping.selector,
            name=mapping.name,
            tag=fingerprint(describe(mapping.at)) if mapping.at else "",
        )
        self.paths, decode_json, self._from_cache = _readers(resource, owned)
        self.selector = Selector.parse(self.source.selector)
        own_decoder = getattr(resource, "from_json", None)
        self.metadata_only = not own_decoder and all(path[0] == "metadata" for path in self.paths)
        # Bundled views are checked against the schemas by the tests.
        self.is_the_authors = not (own_decoder or resource.__module__.startswith(_BUNDLED))
        self.is_secret = self.source[:2] == ("v1", "Secret")
        if self.is_secret:
            _refuse_secret_values(resource, [("from_json",)] if own_decoder else self.paths)
        shape = repr((self.source, written, owned, mapping.identity, shape_of(resource), salt))
        self.name = f"{controller}/{self.source.kind}/{fingerprint(shape)}"
        self.from_json: Callable[[Any], Any] = own_decoder or decode_json

    def entry(self, head: Head, raw: msgspec.Raw) -> Entry:
        try:
            obj = self.from_json(raw)
            keys = self.mapping.keys(head, obj)
            if not self.wakes:
                force_setattr(obj.metadata, "resource_version", "")
            if self.owned:
                owner = head.metadata.controller
                body = _encode(
                    Dependent(
                        owner.uid if owner else "", head.metadata.terminating, obj, applied_to(raw)
                    )
                )
            else:
                body = _encode(obj)
        except Exception as error:  # the author's key function may raise anything
            cause = type(error).__name__ if self.is_secret else error
            problem = (
                f"{self.source.kind} {head.metadata.full_name} does not fit the view of "
                f"{self.controller}: {cause}. Correct the object, or widen the view."
            )
            body = _encode(problem)
            return Entry(self.mapping.keys(head, None), _digest(body), body, problem)
        digest = _digest(body)
        if self.written:
            force_setattr(obj.metadata, "resource_version", head.metadata.resource_version)
            body = _encode(obj)
        return Entry(keys, digest, body)

    def load(self, bodies: list[bytes]) -> list[Any]:
        """Raises rather than leave a misfit out: a partial answer would be a wrong one."""
        try:
            return list(map(self._from_cache, bodies))
        except msgspec.ValidationError:
            for stored in map(msgspec.msgpack.decode, bodies):
                if isinstance(stored, str):
                    raise Misfit(stored) from None
            raise


@cache
def _readers(
    resource: type[Resource], owned: bool
) -> tuple[list[tuple[str, ...]], Callable[[Any], Any], Callable[[bytes], Any]]:
    """Its fields' paths, and its decoders from JSON and from the cache. Views share them."""
    stored: Any = Dependent[resource] if owned else resource  # type: ignore[valid-type]
    paths = list(dict(field_paths(types.type_info(resource))))
    return paths, msgspec.json.Decoder(resource).decode, msgspec.msgpack.Decoder(stored).decode


def fingerprint(text: str) -> str:
    return blake2b(text.encode(), digest_size=6).hexdigest()


@cache
def shape_of(struct: type) -> str:
    """Differs between two types if one could misread the other's data."""
    fields = sorted(field_paths(types.type_info(struct)))
    return fingerprint(repr((fields, describe(getattr(struct, "from_json", None)))))


def field_paths(
    info: types.Type, path: tuple[str, ...] = (), within: tuple[type, ...] = ()
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each declared value's JSON path (`*` for any item) with a description of its type."""
    if isinstance(info, types.Metadata):
        yield from field_paths(info.type, path, within)
    elif isinstance(
        info, types.StructType | types.DataclassType | types.TypedDictType | types.NamedTupleType
    ):
        for field in () if info.cls in within else info.fields:
            inner = (*path, field.encode_name)
            default = field.default if field.default_factory is msgspec.NODEFAULT else "factory"
            for leaf, kind in field_paths(field.type, inner, (*within, info.cls)):
                yield leaf, f"{kind} {field.required} {default!r}"
    elif isinstance(info, types.CollectionType):
        yield from field_paths(info.item_type, (*path, "*"), within)
    elif isinstance(info, types.DictType):
        yield from field_paths(info.value_type, (*path, "*"), within)
    elif isinstance(info, types.UnionType):
        merged: dict[tuple[str, ...], str] = {}
        for member in info.types:
            for leaf, kind in field_paths(member, path, within):
                merged[leaf] = merged.get(leaf, "") + kind
        yield from merged.items()
    else:
        yield path, repr(info)


def _digest(body: bytes) -> bytes:
    return blake2b(body, digest_size=12).digest()


def _refuse_secret_values(resource: type[Resource], fields: Iterable[tuple[str, ...]]) -> None:
    # kubectl's last-applied annotation holds the values too, and so does untyped metadata.
    for path in fields:
        whole_metadata = path in (("metadata",), ("metadata", "*"))
        if (
            path[0] in ("data", "stringData", "from_json")
            or path[1:2] == ("annotations",)
            or whole_metadata
        ):
            raise SetupError(
                f"{resource.__name__}.{'.'.join(path)} would put Secret values into Redis: "
                "remove the field from the view"
            )
