"""Tells from the cache alone that a server-side apply would change nothing.

An annotation holds a digest of the last manifest that we applied, which shows whether the manifest
has changed. If somebody else changes or removes one of its fields, the API server takes that field
out of our entry in `managedFields`, which shows drift.

An entry lists fields as a tree: `f:name` is a field, `k:{...}` is the list item with that key, and
`v:...` is a value in a set. A node with no children is an atomic value, owned as a whole.
"""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from kubeshard.api.builtin_kinds import is_built_in
from kubeshard.api.manifest import Manifest
from kubeshard.api.resource import Fields

ANNOTATION = "kubeshard.dev/applied"
MANAGER = "kubeshard"

Tree = dict[str, Any]

_UNTRACKED = ("apiVersion", "kind", "metadata", "status")
_TRACKED_METADATA = ("labels", "annotations", "ownerReferences", "finalizers")
_canonical = msgspec.json.Encoder(order="sorted").encode


class Applied(msgspec.Struct, array_like=True, gc=False):
    digest: str
    fields: bytes

    def is_current(self, stamped: Manifest, others: Iterable[bytes]) -> bool:
        """Whether applying `stamped` would change nothing. `others` are other managers' entries."""
        if self.digest != stamped["metadata"]["annotations"][ANNOTATION]:
            return False
        theirs = [msgspec.json.decode(each) for each in others]
        return _covers(msgspec.json.decode(self.fields), theirs, _tracked(stamped))


class _Tree(Fields):
    metadata: dict[str, msgspec.Raw] = msgspec.field(name="f:metadata", default_factory=dict)


_decode_tree = msgspec.json.Decoder(_Tree).decode


class _Entry(Fields):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    fields_v1: msgspec.Raw = msgspec.Raw(b"{}")

    @property
    def is_ours(self) -> bool:
        return (self.manager, self.operation) == (MANAGER, "Apply")

    @property
    def sets_our_owner(self) -> bool:
        """Whether it is an entry of kubeshard's, of any operation, that has owner references."""
        return (
            self.manager == MANAGER and "f:ownerReferences" in _decode_tree(self.fields_v1).metadata
        )


class _Stamp(Fields):
    digest: str = msgspec.field(name=ANNOTATION, default="")


class _Metadata(Fields):
    annotations: _Stamp | None = None
    managed_fields: tuple[_Entry, ...] = ()


class _Object(Fields):
    metadata: _Metadata


_decode = msgspec.json.Decoder(_Object).decode


class Managed(NamedTuple):
    """What an object's `managedFields` say about who has written it."""

    applied: Applied | None
    """What we last applied, if anything."""
    others: tuple[bytes, ...] = ()
    """The other managers' entries, if we have applied something."""
    created: bool = False
    """True if a create of ours has made it, and we have never applied it."""


def is_claimed(raw: msgspec.Raw) -> bool:
    """Whether a kubeshard controller has given the object its owner."""
    return any(each.sets_our_owner for each in _decode(raw).metadata.managed_fields)


def applied_to(raw: msgspec.Raw, api: str) -> Managed:
    metadata = _decode(raw).metadata
    digest, entries = metadata.annotations and metadata.annotations.digest, metadata.managed_fields
    if (ours := next((each for each in entries if each.is_ours), None)) is None:
        return Managed(None, created=any(each.sets_our_owner for each in entries))
    if not digest:
        return Managed(None)
    fields = bytes(ours.fields_v1)
    others = tuple(
        bytes(e.fields_v1) for e in entries if e is not ours and e.subresource != "status"
    )
    if not is_built_in(api):
        tree, theirs = msgspec.json.decode(fields), [msgspec.json.decode(each) for each in others]
        _flag_emptied(tree, theirs, msgspec.json.decode(raw))
        fields = _canonical(tree)
    return Managed(Applied(digest, fields), others)


def without_nulls(manifest: Manifest) -> Manifest:
    """An applied null would reset others' values."""
    plain: Manifest = _without_nulls(manifest)
    return plain


def digest_of(manifest: Manifest) -> str:
    return blake2b(_canonical(manifest), digest_size=12).hexdigest()


def stamped(manifest: Manifest) -> Manifest:
    notes = manifest["metadata"].get("annotations", {}) | {ANNOTATION: digest_of(manifest)}
    return manifest | {"metadata": manifest["metadata"] | {"annotations": notes}}


def with_encoded_data(secret: Manifest) -> Manifest:
    """Moves `stringData` into `data`. If the server did, `managedFields` would miss those keys."""
    texts = secret.get("stringData", {})
    encoded = {key: b64encode(text.encode()).decode() for key, text in texts.items()}
    rest = {name: value for name, value in secret.items() if name != "stringData"}
    return rest | {"data": secret.get("data", {}) | encoded}


def secret_is_current(manifest: Manifest, raw: bytes) -> bool:
    """A Secret is compared with the live one, since a digest would let a weak value be guessed."""
    ours = next((each for each in _decode(raw).metadata.managed_fields if each.is_ours), None)
    if ours is None:
        return False
    wanted, tree = _tracked(manifest), msgspec.json.decode(ours.fields_v1)
    return _covers(tree, [], wanted) and _is_exactly(tree, wanted, msgspec.json.decode(raw))


def _tracked(manifest: Manifest) -> Manifest:
    """The part that `managedFields` accounts for."""
    metadata = manifest["metadata"]
    tracked = {name: value for name, value in manifest.items() if name not in _UNTRACKED}
    return tracked | {"metadata": {k: metadata[k] for k in _TRACKED_METADATA if k in metadata}}


def _covers(ours: Tree | None, theirs: Sequence[Tree], value: Any) -> bool:
    """Whether we still own every field of `value`, a part of the manifest.

    `ours` and `theirs` are the nodes for that part in our entry and in other managers' entries.
    `ours` is None if our entry lacks it.
    """
    if ours == {}:
        return True
    if not (isinstance(value, dict | list) and value):
        # The server records no owner for an empty list of keyed items, so its absence from our
        # entry is no drift. An atomic list is recorded, and whoever has filled it since now owns
        # all of it.
        return ours is not None or (value == [] and {} not in theirs)
    if isinstance(value, dict):
        is_taken_whole = ours is None and {} in theirs
        return not is_taken_whole and all(
            _covers((ours or {}).get(f"f:{name}"), _below(theirs, f"f:{name}"), inner)
            for name, inner in value.items()
        )
    keys = _item_keys(ours or {})
    return all(
        any(_covers(ours and ours[key], _below(theirs, key), item) for key in _keys_for(keys, item))
        for item in value
    )


def _is_exactly(ours: Tree, wanted: Any, live: Any) -> bool:
    """Whether the live values are the wanted ones, and we hold no field that is not wanted now."""
    if isinstance(wanted, dict):
        held = {key[2:] for key in ours if key.startswith("f:")}
        return held <= wanted.keys() and all(
            _is_exactly(ours.get(f"f:{name}", {}), inner, (live or {}).get(name))
            for name, inner in wanted.items()
        )
    if isinstance(wanted, list):
        return len(ours.keys() - {"."}) <= len(wanted) and all(e in (live or ()) for e in wanted)
    return bool(wanted == live)


def _flag_emptied(ours: Tree, theirs: Sequence[Tree], live: Any) -> None:
    """Tells apart, in `ours`, an atomic value from a map whose fields others have all taken.

    Both appear as a node without children. The emptied map gets the child `.`, which means that we
    own the map itself and none of its content.
    """
    if isinstance(live, list):
        keys = _item_keys(ours)
        children = [(key, item) for item in live for key in _keys_for(keys, item)]
    else:
        children = [(f"f:{name}", live[name]) for name in live if f"f:{name}" in ours]
    for key, value in children:
        if value in (None, {}, []) or (not ours[key] and any(_below(theirs, key))):
            ours[key] = {".": {}}
        elif ours[key] and isinstance(value, dict | list):
            _flag_emptied(ours[key], _below(theirs, key), value)


def _below(trees: Sequence[Tree], key: str) -> list[Tree]:
    return [tree[key] for tree in trees if key in tree]


_ItemKeys = dict[tuple[str, ...], list[tuple[str, Any]]]


def _item_keys(node: Tree) -> _ItemKeys:
    """Indexes a list's `k:` and `v:` keys by each of their fields, for quick lookup by item."""
    found: _ItemKeys = {}
    for key in node.keys() - {"."}:
        decoded = msgspec.json.decode(key[2:])
        for place in _places(decoded):
            found.setdefault(place, []).append((key, decoded))
    return found


def _keys_for(keys: _ItemKeys, item: Any) -> list[str]:
    candidates = min(filter(None, map(keys.get, _places(item))), key=len, default=[])
    # The server fills in a key's defaults, such as a port's protocol.
    return [
        key
        for key, decoded in candidates
        if not isinstance(item, dict) or all(item.get(k, v) == v for k, v in decoded.items())
    ]


def _places(item: Any) -> list[tuple[str, ...]]:
    if isinstance(item, dict):
        return [(k, str(v)) for k, v in item.items() if not isinstance(v, dict | list)]
    return [(str(item),)]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
