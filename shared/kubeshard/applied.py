"""Tells from the cache alone that a server-side apply would change nothing.

An annotation holds a digest of the last manifest. Whoever changes or removes one of its fields
takes that out of our entry in `managedFields`, so the two also show drift.
"""

from hashlib import blake2b
from typing import Any

import msgspec

from kubeshard.resource import Fields

ANNOTATION = "kubeshard.dev/applied"
MANAGER = "kubeshard"

_UNTRACKED = ("apiVersion", "kind", "metadata", "status")
_canonical = msgspec.json.Encoder(order="sorted").encode


class Applied(msgspec.Struct, array_like=True, gc=False):
    digest: str
    fields: bytes

    def is_current(self, stamped: dict[str, Any]) -> bool:
        metadata = stamped["metadata"]
        tracked = {name: value for name, value in stamped.items() if name not in _UNTRACKED}
        tracked["metadata"] = {
            name: metadata[name] for name in metadata.keys() - {"name", "namespace"}
        }
        same = self.digest == metadata.get("annotations", {}).get(ANNOTATION)
        return same and _covers(msgspec.json.decode(self.fields), tracked)


class _Entry(Fields):
    manager: str = ""
    operation: str = ""
    fields_v1: msgspec.Raw = msgspec.Raw(b"{}")


class _Stamp(Fields):
    digest: str = msgspec.field(name=ANNOTATION, default="")


class _Metadata(Fields):
    annotations: _Stamp | None = None
    managed_fields: tuple[_Entry, ...] = ()


class _Object(Fields):
    metadata: _Metadata


_decode = msgspec.json.Decoder(_Object).decode


def applied_to(raw: msgspec.Raw) -> Applied | None:
    metadata = _decode(raw).metadata
    if metadata.annotations and metadata.annotations.digest:
        for entry in metadata.managed_fields:
            if (entry.manager, entry.operation) == (MANAGER, "Apply"):
                return Applied(metadata.annotations.digest, bytes(entry.fields_v1))
    return None


def stamped(manifest: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = msgspec.json.decode(text := _canonical(manifest))
    notes = plain["metadata"].setdefault("annotations", {})
    notes[ANNOTATION] = blake2b(text, digest_size=12).hexdigest()
    return plain


def _covers(owned: dict[str, Any], value: Any) -> bool:
    """`owned` is in the FieldsV1 format, where an empty entry stands for a whole value."""
    if not owned:
        return True
    if isinstance(value, dict):
        return all(
            f"f:{name}" in owned and _covers(owned[f"f:{name}"], inner)
            for name, inner in value.items()
            if inner is not None
        )
    if isinstance(value, list):
        items = [(msgspec.json.decode(key[2:]), rest) for key, rest in owned.items() if key != "."]
        return all(
            any(_is(key, item) and _covers(rest, item) for key, rest in items) for item in value
        )
    return True


def _is(key: Any, item: Any) -> bool:
    if isinstance(key, dict) and isinstance(item, dict):
        # The server fills in a key's defaults, such as a port's protocol.
        return all(item.get(name, value) == value for name, value in key.items())
    return bool(key == item)
