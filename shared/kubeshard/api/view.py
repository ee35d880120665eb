"""A view is the fields of one kind that one controller declares.

This encodes them for the cache.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from hashlib import blake2b
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec.structs import force_setattr

from kubeshard.api.applied import Applied, applied_to
from kubeshard.api.builtin_kinds import is_cluster_scoped
from kubeshard.api.decoding import decoder_of
from kubeshard.api.fingerprint import fingerprint, fingerprint_of, shape_of
from kubeshard.api.mapping import Mapping
from kubeshard.api.resource import Head, Resource
from kubeshard.api.selector import Selector
from kubeshard.api.shapes import Shape, shape_for
from kubeshard.api.status_gaps import StatusGaps, status_gaps
from kubeshard.api.text_values import from_text, to_text
from kubeshard.errors import DecodeError, SetupError
from kubeshard.shortening import shorten

SHARED = "_shared"
"""Takes the place of the controller's name in a view that all controllers may read."""

ASKED = "_asked"
"""Takes the place of the controller's name in a view that scopes of `ctx.watch` share."""

LARGEST_VIEW = 1280 << 10
"""Bytes that one object may take in the cache: a full ConfigMap and all its annotations."""

R = TypeVar("R", bound=Resource)

_LONGEST_CAUSE = 300
_SECRETS = ("v1", "Secret")
_BUNDLED = ("kubeshard.", "kubeshard_workers.")
_encode = msgspec.msgpack.Encoder(order="deterministic", enc_hook=to_text).encode


class Source(NamedTuple):
    """What a watch follows. Views with the same source share one."""

    api: str
    kind: str
    selector: str
    namespace: str = ""
    name: str = ""
    tag: str = ""

    def __str__(self) -> str:
        prefixes = ("?", " in ", " named ", "#")
        details = (prefix + part for prefix, part in zip(prefixes, self[2:], strict=True) if part)
        return f"{self.api}/{self.kind}{''.join(details)}"


class Entry(NamedTuple):
    """An object as it is cached."""

    keys: list[str] | None
    digest: bytes
    """A digest of all that a reconcile can read. While it stays the same, no key is enqueued."""
    body: bytes
    problem: str = ""
    """Why the object could not be decoded. The body then holds this text, and reading it raises."""


class Dependent(msgspec.Struct, Generic[R], array_like=True, gc=False):
    """How an owned object is cached, whatever its view declares."""

    owner_uid: str
    terminating: bool
    obj: R
    applied: Applied | None
    created: bool
    """True if `ctx.create` has made it, and it has never been applied."""
    version: str
    """The resourceVersion of a Secret, and otherwise empty."""
    others: tuple[bytes, ...] = ()
    """Other managers' `managedFields`, if we have applied the object.

    They are not in the digest.
    """


class Own(msgspec.Struct, Generic[R], array_like=True, gc=False):
    """How an object is cached for the controller that writes its status."""

    obj: R
    gaps: StatusGaps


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
        has_versions: bool = False,
        shared_types: Sequence[type] = (),
    ) -> None:
        """With `has_versions`, objects keep their resourceVersion, so any update is a change.

        `shared_types` are other structs that producers and workers must agree on, so they are part
        of the view's fingerprint.
        """
        if not (source or hasattr(resource, "__api__")):
            name = resource.__name__
            raise SetupError(f'{name} names no API: declare `class {name}(Resource, api="...")`')
        self.controller = controller
        self.resource = resource
        self.mapping = mapping
        self.written = written
        """True for the kind that the controller writes. Its resourceVersion is cached too."""
        self.owned = owned
        self.namespaces: tuple[str, ...] = ()
        """Those of `--namespaces`, in a view that `confined` has returned."""
        self.is_split = False
        """True if each of those namespaces has a watch of its own, which fills a part of it."""
        self._has_versions = has_versions
        self._shared_types = shared_types
        self.source = source or Source(
            resource.__api__,
            resource.__kind__,
            mapping.selector,
            name=mapping.name,
            tag=fingerprint_of(Resource, mapping.at) if mapping.at else "",
        )
        wrapper = Dependent if owned else Own if written else None
        self.paths, self._from_cache = _readers(resource, wrapper)
        self.selector = Selector.parse(self.source.selector)
        own_decoder = getattr(resource, "from_json", None)
        self.metadata_only = not own_decoder and all(path[0] == "metadata" for path in self.paths)
        # Bundled views are checked against the schemas by the tests.
        self.is_the_authors = not (own_decoder or resource.__module__.startswith(_BUNDLED))
        self.is_secret = self.source[:2] == _SECRETS
        if self.is_secret:
            _refuse_secret_values(resource, [("from_json",)] if own_decoder else self.paths)
        self.from_json = decoder_of(resource)

    @cached_property
    def name(self) -> str:
        """The view's name in Redis, which includes its fingerprint.

        It is computed on first use, since a key function may use names that its module defines
        later.
        """
        mapping = self.mapping
        functions = [each for each in (mapping.function, mapping.at) if each]
        parts = [
            (self.source, self.written, self.owned, mapping.identity),
            fingerprint_of(self.resource, *functions) if functions else shape_of(self.resource),
            [shape_of(each) for each in self._shared_types],
            *self.namespaces,
        ]
        return f"{self.controller}/{self.source.kind}/{fingerprint(repr(parts))}"

    def source_of(self, full_name: str) -> Source:
        """The source that has this object."""
        if not self.is_split:
            return self.source
        return self.source._replace(namespace=full_name.partition("/")[0])

    @cached_property
    def parts(self) -> list["View"]:
        """One for each watch that fills it. They have its name, and each its own source."""
        if not self.is_split:
            return [self]
        parts = [copy.copy(self) for _ in self.namespaces]
        for part, namespace in zip(parts, self.namespaces, strict=True):
            part.name, part.source = self.name, self.source_of(namespace)
        return parts

    def entry(self, head: Head, raw: msgspec.Raw) -> Entry:
        try:
            obj = self.from_json(raw)
            keys = self.mapping.keys(head, obj)
            if not self._has_versions:
                force_setattr(obj.metadata, "resource_version", "")
            if self.owned:
                readable, body = self._as_dependent(head, obj, raw)
            else:
                readable = body = _encode(obj)
            # Nothing of a Secret's values is cached, so only its version tells that one was edited.
            version = head.metadata.resource_version.encode() if self.is_secret else b""
            digest = _digest(readable + version)
            if self.written:
                gaps = status_gaps(obj, raw)
                force_setattr(obj.metadata, "resource_version", head.metadata.resource_version)
                body = _encode(Own(obj, gaps))
        except BaseException as error:  # the author's code may raise anything, or call `sys.exit`
            cause = str(error) if isinstance(error, Exception) else f"its code raised {error!r}"
            cause = type(error).__name__ if self.is_secret else shorten(cause, _LONGEST_CAUSE)
            return self.error_entry(head, f"{cause}. Correct the object, or widen the view.")
        if len(body) > LARGEST_VIEW and keys != []:
            cause = (
                f"it takes {len(body):,} bytes there, and the limit is {LARGEST_VIEW:,}. "
                "Make the object smaller, or declare fewer fields in the view."
            )
            return self.error_entry(head, cause)._replace(keys=keys)
        return Entry(keys, digest, body)

    def error_entry(self, head: Head, cause: str) -> Entry:
        """What is cached in place of an object that does not fit. It runs no code of the author."""
        problem = (
            f"{self.source.kind} {head.metadata.full_name} does not fit the view of "
            f"{self.controller}: {cause}"
        )
        body = _encode(problem)
        return Entry(self.mapping.keys(head, None), _digest(body), body, problem)

    def _as_dependent(self, head: Head, obj: Resource, raw: msgspec.Raw) -> tuple[bytes, bytes]:
        """The part of its body that goes into the digest, and the whole body."""
        metadata, (applied, others, created) = head.metadata, applied_to(raw, self.source.api)
        owner = metadata.controller.uid if metadata.controller else ""
        version = metadata.resource_version if self.is_secret else ""
        stored = Dependent(owner, metadata.terminating, obj, applied, created, version)
        body = _encode(stored)
        stored.others = others
        return body, _encode(stored) if others else body

    def load(self, bodies: list[bytes]) -> list[Any]:
        """Decodes cached objects. Raises `DecodeError` if one did not fit the view.

        Leaving that object out would make a reconcile believe that it does not exist.
        """
        try:
            return list(map(self._from_cache, bodies))
        except msgspec.ValidationError:
            for stored in map(msgspec.msgpack.decode, bodies):
                if isinstance(stored, str):
                    raise DecodeError(stored) from None
            raise


@cache
def confined(view: View, namespaces: tuple[str, ...]) -> View:
    """The view as an installation with these `--namespaces` has it. That changes its name."""
    if namespaces == view.namespaces:
        return view
    narrow = copy.copy(view)
    for cached in ("name", "parts"):
        vars(narrow).pop(cached, None)
    narrow.namespaces, narrow.is_split = namespaces, is_namespaced(view.resource, *view.source[:2])
    return narrow


def is_namespaced(resource: type, api: str, kind: str) -> bool:
    """Going by the declaration, since roles are generated without asking a cluster."""
    is_own_kind = getattr(resource, "__kind__", None) == kind
    is_declared_without = is_own_kind and not getattr(resource, "__namespaced__", True)
    return not (is_declared_without or is_cluster_scoped(api, kind))


def is_of_secrets(resource: type) -> bool:
    return (getattr(resource, "__api__", ""), getattr(resource, "__kind__", "")) == _SECRETS


@cache
def _readers(
    resource: type[Resource], wrapper: Any
) -> tuple[list[tuple[str, ...]], Callable[[bytes], Any]]:
    """Its fields' paths, and its decoder from the cache. Views of one class share them."""
    paths = list(dict.fromkeys(_field_paths(shape_for(resource))))
    cached = wrapper[resource] if wrapper else resource
    return paths, msgspec.msgpack.Decoder(cached, dec_hook=from_text).decode


def _field_paths(shape: Shape, within: tuple[type, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The JSON path of each declared value, with `*` for any item or key."""
    inner = [("*", each) for each in (shape.items, shape.values) if each and not shape.is_any]
    if not set(shape.classes) & set(within):
        inner += shape.parts.items()
    if not (inner or shape.classes):
        yield ()
    for name, part in inner:
        yield from ((name, *path) for path in _field_paths(part, (*within, *shape.classes)))


def _digest(body: bytes) -> bytes:
    return blake2b(body, digest_size=12).digest()


def holds_secret_values(path: tuple[str, ...]) -> bool:
    """Whether a view of Secrets that declares this path could cache their values."""
    # kubectl's last-applied annotation holds the values too, and so does untyped metadata.
    return (
        path[0] in ("data", "stringData", "from_json")
        or path[1:2] == ("annotations",)
        or path in (("metadata",), ("metadata", "*"))
    )


def _refuse_secret_values(resource: type[Resource], fields: Iterable[tuple[str, ...]]) -> None:
    for path in fields:
        if holds_secret_values(path):
            raise SetupError(
                f"{resource.__name__}.{'.'.join(path)} would put Secret values into Redis: "
                "remove the field from the view, and read the values with `ctx.secret_data`"
            )
