"""A view: one controller's typed slice of one resource, on its way into and out of Redis."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import inspect as types
from msgspec.structs import force_setattr

from kubeshard.errors import Misfit, SetupError
from kubeshard.mapping import Mapping
from kubeshard.resource import Head, Resource

SHARED = "_shared"
"""In place of a controller, for a view that any of them may read by name."""

R = TypeVar("R", bound=Resource)

_encode = msgspec.msgpack.Encoder(order="deterministic").encode


class Source(NamedTuple):
    """What a watch follows. Views with the same source share one."""

    api: str
    kind: str
    selector: str

    def __str__(self) -> str:
        return f"{self.api}/{self.kind}" + (f"?{self.selector}" if self.selector else "")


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


class View:
    def __init__(
        self,
        controller: str,
        resource: type[Resource],
        mapping: Mapping,
        *,
        written: bool = False,
        owned: bool = False,
        result: type | None = None,
    ) -> None:
        if not hasattr(resource, "__api__"):
            name = resource.__name__
            raise SetupError(f'{name} names no API: declare `class {name}(Resource, api="...")`')
        self.controller = controller
        self.resource = resource
        self.mapping = mapping
        self.written = written
        """The controller's own resource, whose versions are kept current."""
        self.owned = owned
        self.source = Source(resource.__api__, resource.__kind__, mapping.selector)
        fields = dict(field_paths(types.type_info(resource)))
        self.metadata_only = all(path[0] == "metadata" for path in fields)
        self._is_secret = self.source[:2] == ("v1", "Secret")
        if self._is_secret:
            _refuse_secret_values(resource, fields)
        shape = repr((self.source, written, owned, mapping.identity, sorted(fields.items())))
        if result:  # results are stored with the view, so a new type starts them afresh
            shape += repr(list(field_paths(types.type_info(result))))
        fingerprint = blake2b(shape.encode(), digest_size=6).hexdigest()
        self.name = f"{controller}/{resource.__kind__}/{fingerprint}"
        self.from_json = msgspec.json.Decoder(resource).decode
        stored: Any = Dependent[resource] if owned else resource  # type: ignore[valid-type]
        self._from_cache = msgspec.msgpack.Decoder(stored).decode

    def entry(self, head: Head, raw: msgspec.Raw) -> Entry:
        try:
            obj = self.from_json(raw)
            keys = self.mapping.keys(head, obj)
            force_setattr(obj.metadata, "resource_version", "")
            if self.owned:
                owner = head.metadata.controller
                body = _encode(
                    Dependent(owner.uid if owner else "", head.metadata.terminating, obj)
                )
            else:
                body = _encode(obj)
        except Exception as error:  # the author's key function may raise anything
            cause = type(error).__name__ if self._is_secret else error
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


def _refuse_secret_values(resource: type[Resource], fields: dict[tuple[str, ...], str]) -> None:
    # kubectl's last-applied annotation holds the values too, and so does untyped metadata.
    for path in fields:
        whole_metadata = path in (("metadata",), ("metadata", "*"))
        if path[0] in ("data", "stringData") or path[1:2] == ("annotations",) or whole_metadata:
            raise SetupError(
                f"{resource.__name__}.{'.'.join(path)} would put Secret values into Redis: "
                "remove the field from the view"
            )
