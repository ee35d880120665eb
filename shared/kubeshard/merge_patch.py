"""The smallest JSON merge patch that gives part of an object the wanted fields."""

from functools import cache
from typing import Any, get_args, get_type_hints

import msgspec

from kubeshard.resource import Resource


def object_patch(obj: Resource, wanted: dict[str, object]) -> dict[str, Any]:
    """Empty if nothing differs. None removes a field, unless it already reads as its default."""
    return _patch(type(obj), obj, wanted)


def status_patch(obj: Resource, wanted: dict[str, object]) -> dict[str, Any]:
    """The same, for the fields within `status`."""
    return _patch(_status_type(type(obj)), getattr(obj, "status", None), wanted)


def _patch(shape: type, current: object, wanted: dict[str, object]) -> dict[str, Any]:
    declared = _fields(shape)
    patch = {}
    for name, value in wanted.items():
        if name not in declared:
            raise TypeError(
                f"{shape.__name__} declares no field {name!r}: "
                f"add it to the view, or use one of {sorted(declared)}"
            )
        json_name, default = declared[name]
        old = None if current is None else getattr(current, name)
        if value is None and old in (None, default):
            continue
        if old != value:
            patch[json_name] = _difference(msgspec.to_builtins(old), msgspec.to_builtins(value))
    return patch


def _difference(old: object, new: object) -> object:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    removed = dict.fromkeys(old.keys() - new.keys())
    return removed | {
        name: _difference(old.get(name), value)
        for name, value in new.items()
        if old.get(name) != value
    }


@cache
def _status_type(resource: type[Resource]) -> type:
    hint = get_type_hints(resource).get("status")
    for member in get_args(hint) or (hint,):
        if isinstance(member, type) and issubclass(member, msgspec.Struct):
            return member
    raise TypeError(f"{resource.__name__} declares no status: add a `status` made of Fields")


@cache
def _fields(shape: type[msgspec.Struct]) -> dict[str, tuple[str, object]]:
    return {
        field.name: (
            field.encode_name,
            field.default_factory() if callable(field.default_factory) else field.default,
        )
        for field in msgspec.structs.fields(shape)
    }
