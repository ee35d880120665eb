"""The smallest JSON merge patch that gives a status the wanted fields."""

from functools import cache
from typing import Any, get_args, get_type_hints

import msgspec

from kubeshard.resource import Resource


def status_patch(obj: Resource, wanted: dict[str, object]) -> dict[str, Any]:
    """Empty if nothing differs. None removes a field, unless it already reads as its default."""
    declared = _status_fields(type(obj))
    status = getattr(obj, "status", None)
    patch = {}
    for name, value in wanted.items():
        if name not in declared:
            raise TypeError(
                f"{type(obj).__name__}.status declares no field {name!r}: "
                f"add it to the view, or use one of {sorted(declared)}"
            )
        json_name, default = declared[name]
        old = None if status is None else getattr(status, name)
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
def _status_fields(resource: type[Resource]) -> dict[str, tuple[str, object]]:
    hint = get_type_hints(resource).get("status")
    for member in get_args(hint) or (hint,):
        if isinstance(member, type) and issubclass(member, msgspec.Struct):
            return {
                field.name: (field.encode_name, _default(field))
                for field in msgspec.structs.fields(member)
            }
    raise TypeError(f"{resource.__name__} declares no status: add a `status` made of Fields")


def _default(field: msgspec.structs.FieldInfo) -> object:
    return field.default_factory() if callable(field.default_factory) else field.default
