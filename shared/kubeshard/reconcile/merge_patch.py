"""Works out the JSON merge patch that changes what a caller named, and nothing else.

Three versions of each value meet here. `stored` is what the API server has, `seen` is the part
of that which the view declares, and `wanted` is what the caller gave.

- A struct states all of its fields, and a value for a map field states all of its keys.
- A dictionary in place of a struct names only its own keys, and so does every one inside it.
- A list states which items there are. An item that stays keeps the fields that were not named.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import msgspec

from kubeshard.api.decoding import declared_decoder
from kubeshard.api.json_paths import Patch, Path, leaf_paths, merged, value_at
from kubeshard.api.resource import Resource
from kubeshard.api.shapes import Shape, shape_for, to_json
from kubeshard.reconcile.list_items import Pairing

SET_BY_THE_SERVER = (
    *("uid", "resourceVersion", "generation"),
    *("creationTimestamp", "deletionTimestamp", "managedFields"),
)

_SAME: Any = object()


class Change:
    """What one call of `patch` or `patch_status` asks for. Raises `TypeError` to refuse it."""

    def __init__(
        self,
        obj: Resource,
        fields: Mapping[str, object],
        *,
        status: bool,
        absent: Collection[str] = (),
    ) -> None:
        """`absent` are the status fields that are not stored, and so read as their default."""
        self._obj, self._status, self._absent = obj, status, absent
        self._shape = _status_shape(type(obj)) if status else shape_for(type(obj))
        self._wanted = self._differing(fields)
        self.patch: Patch = {}
        """The patch, computed from the view alone. `against` computes it from the stored object."""
        self.expected: Any = obj
        """How the view would read afterwards."""
        self.names_undeclared = False
        """True if the caller named a field outside the view, so the object must be read first."""
        self.lists: set[Path] = set()
        """The paths of the lists that the patch replaces. For a status, relative to `status`."""
        self.rewrites_items: set[str] = set()
        """The top-level fields that hold such a list, if its items may have undeclared fields."""
        if self._wanted:
            self._seen = to_json(obj)
            self._compare_with_view()

    def __bool__(self) -> bool:
        return bool(self.patch or self.names_undeclared)

    def against(self, stored: Patch) -> Patch:
        """The patch for the whole stored object, once `changed_by_others` has found nothing."""
        seen = self._seen
        if self._status:
            seen, stored = seen.get("status") or {}, stored.get("status") or {}
        patch = {}
        for name, wanted in self._wanted.items():
            old = None if name in self._absent else seen.get(name)
            part = self._value(self._shape.at(name), old, stored.get(name), wanted, False, (name,))
            if name == "metadata" and isinstance(part, dict):
                part = {k: v for k, v in part.items() if k not in SET_BY_THE_SERVER} or _SAME
            if part is not _SAME:
                patch[name] = part
        return {"status": patch} if self._status and patch else patch

    def list_against(self, stored: Any, wanted: list[Any], path: Path) -> Any:
        """For `ctx.client()`, which has no view: `wanted`, with what its stored items also have."""
        result = self._list(None, stored, stored, wanted, wanted, True, path)
        return stored if result is _SAME else result

    def changed_by_others(self, now: Resource) -> list[str]:
        """The fields to be written that are no longer as the caller saw them."""
        current, root = to_json(now), ("status",) if self._status else ()
        lists = {(*root, *path) for path in self.lists}
        return sorted(
            ".".join(path)
            for path in lists.union(leaf_paths(self.patch))
            if value_at(current, path) != value_at(self._seen, path)
            and (path in lists or value_at(current, path) != value_at(self.patch, path))
        )

    def _differing(self, fields: Mapping[str, object]) -> dict[str, object]:
        """The given fields that differ from the view, by JSON name. Usually there are none."""
        names = self._shape.json_names
        current = getattr(self._obj, "status", None) if self._status else self._obj
        wanted = {}
        for name, value in fields.items():
            if name not in names:
                raise TypeError(
                    f"{self._shape.classes[0].__name__} declares no field {name!r}: "
                    f"add it to the view, or use one of {sorted(names)}"
                )
            old = None if current is None or names[name] in self._absent else getattr(current, name)
            if old != value and not (value is None and old == self._default(names[name])):
                wanted[names[name]] = value
        return wanted

    def _default(self, name: str) -> object:
        field = self._shape.fields[name]
        return field.default_factory() if callable(field.default_factory) else field.default

    def _compare_with_view(self) -> None:
        self.patch = self.against(self._seen)
        # With `from_json`, the view's JSON is not the stored form, so the result cannot be
        # predicted.
        if not self.patch or hasattr(self._obj, "from_json"):
            return
        try:
            after = msgspec.json.encode(merged(self._seen, self.patch))
            self.expected = declared_decoder(type(self._obj))(after)
        except msgspec.ValidationError as error:
            raise TypeError(
                f"{type(self._obj).__name__} could not read what this would write: {error}"
            ) from None
        writes_absent = any(name in self._absent for name in self._wanted)
        if self.expected == self._obj and not (writes_absent or self.names_undeclared):
            self.patch = {}  # the same values, spelled otherwise

    def _value(
        self,
        shape: Shape | None,
        seen: Any,
        stored: Any,
        wanted: Any,
        merging: bool,
        path: Path,
    ) -> Any:
        """The patch for one value, or `_SAME`. `shape` is None where the view declares nothing."""
        if shape is None:
            self.names_undeclared, seen, merging = True, stored, True
        if wanted is None:
            return _SAME if seen is None else None
        plain = to_json(wanted)
        if plain == seen:
            return _SAME
        if isinstance(plain, dict):
            return self._object(shape, seen, stored, wanted, plain, merging, path)
        if isinstance(plain, list):
            items = list(wanted) if isinstance(wanted, list | tuple) else plain
            return self._list(shape, seen, stored, items, plain, merging, path)
        return plain

    def _object(
        self,
        shape: Shape | None,
        seen: Any,
        stored: Any,
        wanted: Any,
        plain: Patch,
        merging: bool,
        path: Path,
    ) -> Any:
        old, in_store = (each if isinstance(each, dict) else {} for each in (seen, stored))
        given = dict(zip(plain, _raw_values(wanted, plain), strict=True))
        if shape and shape.classes:
            merging = isinstance(wanted, dict) or not isinstance(wanted, shape.classes)
            given = {
                name if name in shape.parts else shape.json_names.get(name, name): value
                for name, value in given.items()
            }
        patch = {} if merging else {k: None for k in old.keys() - given if old[k] is not None}
        for name, value in given.items():
            inner = shape and shape.at(name)
            part = self._value(
                inner, old.get(name), in_store.get(name), value, merging, (*path, name)
            )
            if part is not _SAME:
                patch[name] = part
        # An empty object can mean something, as `emptyDir: {}` does. Removing a key from one that
        # is not there means nothing.
        is_new = not isinstance(seen, dict) and (not given or not merging)
        return patch if patch or is_new else _SAME

    def _list(
        self,
        shape: Shape | None,
        seen: Any,
        stored: Any,
        wanted: list[Any],
        plain: list[Any],
        merging: bool,
        path: Path,
    ) -> Any:
        self.lists.add(path)
        items = shape and shape.items
        old, in_store = (each if isinstance(each, list) else [] for each in (seen, stored))
        is_seen_whole = items is not None and items.is_any and not merging
        if is_seen_whole or not any(isinstance(each, dict | list) for each in (*old, *plain)):
            return plain
        if old:
            self.rewrites_items.add(path[0])
        if (shape and shape.is_set) or hasattr(self._obj, "from_json") or len(old) != len(in_store):
            # The view's items need not be in the stored order, so none can be matched.
            by_text = {msgspec.json.encode(each, order="sorted") for each in old}
            if any(msgspec.json.encode(each, order="sorted") not in by_text for each in in_store):
                raise self._data_loss_error(
                    path, "the view does not keep its items as they are stored"
                )
            old = in_store
        partial = [
            new
            for new, item in enumerate(wanted)
            if isinstance(item, dict) and (merging or (items and items.classes))
        ]
        pairing = Pairing(
            old,
            in_store,
            plain,
            {new for new, item in enumerate(wanted) if id(item) in self._parts},
        )
        pairing.pair_partial(partial)
        if added := pairing.added():
            for gone in pairing.removed():
                # The added item may really be an edit of the removed one, whose unnamed fields
                # would then be lost.
                named = plain[added[0]] if added[0] in partial else old[gone]
                if lost := _unnamed(in_store[gone], named):
                    raise self._data_loss_error(
                        path,
                        f"its item {gone} has {lost}, and no new item is surely the same one",
                    )
        result = []
        for new, item in enumerate(wanted):
            at = pairing.pairs.get(new)
            before, base = (None, None) if at is None else (old[at], in_store[at])
            part = self._value(items, before, base, item, merging, (*path, str(new)))
            if part is not _SAME:
                result.append(merged(base, part))
            else:
                result.append(merged(None, plain[new]) if at is None else base)
        return _SAME if result == stored else result

    @cached_property
    def _parts(self) -> set[int]:
        """The identities of the view's own structs. An edited item is always a new object."""
        return set(map(id, _structs_in(self._obj)))

    def _data_loss_error(self, path: Path, why: str) -> TypeError:
        where = ".".join(("status", *path) if self._status else path)
        kind = getattr(self._obj, "__kind__", "the object")
        return TypeError(
            f"writing {where} of {kind} {self._obj.metadata.full_name} could lose "
            f"fields: {why}. An item is recognised by a key that no other item shares, such as "
            "`name` or `mountPath`. Declare such a key and leave it unchanged, or declare all the "
            "item's fields. To really replace an item, remove it in one call and add in another."
        )


def _structs_in(value: Any) -> Iterator[msgspec.Struct]:
    if isinstance(value, msgspec.Struct):
        yield value
        value = msgspec.structs.astuple(value)
    elif isinstance(value, dict):
        value = tuple(value.values())
    for inner in value if isinstance(value, list | tuple) else ():
        yield from _structs_in(inner)


def _raw_values(wanted: Any, plain: Patch) -> list[Any]:
    """The caller's original values, in the order of `plain`.

    `plain` has turned structs into dictionaries, but the two are patched by different rules.
    """
    if isinstance(wanted, dict):
        return [wanted.get(name, value) for name, value in plain.items()]
    if isinstance(wanted, msgspec.Struct):
        names = dict(zip(wanted.__struct_encode_fields__, wanted.__struct_fields__, strict=True))
    else:
        names = {name: name for name in plain} if dataclasses.is_dataclass(wanted) else {}
    return [getattr(wanted, names[k]) if k in names else value for k, value in plain.items()]


def _unnamed(stored: Any, named: Any) -> str:
    """The path of a stored field that is not in `named` and not empty, or "" if there is none."""
    if isinstance(stored, list) and isinstance(named, list) and named:
        pairs = ((item, named[min(at, len(named) - 1)]) for at, item in enumerate(stored))
        return next(filter(None, (_unnamed(*pair) for pair in pairs)), "")
    for name, value in stored.items() if isinstance(stored, dict) else ():
        if not isinstance(named, dict) or name not in named:
            if value not in (None, "", [], {}):
                return str(name)
        elif inner := _unnamed(value, named[name]):
            return f"{name}.{inner}"
    return ""


def _status_shape(resource: type[Resource]) -> Shape:
    if (shape := shape_for(resource).parts.get("status")) and shape.classes:
        return shape
    raise TypeError(f"{resource.__name__} declares no status: add a `status` made of Fields")
