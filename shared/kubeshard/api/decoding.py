"""Decodes an object into a view the way that Go reads it.

The API server leaves out most empty values, and sends others as `null`. Both read as the field's
default or, if it has none, as the empty value of its type.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect as types

from kubeshard.api.builtin_kinds import is_built_in
from kubeshard.api.shapes import Shape, shape_for, to_json
from kubeshard.api.text_values import from_text

Decoder = Callable[[Any], Any]

_ZEROS = {
    types.StrType: "",
    types.BytesType: "",
    types.IntType: 0,
    types.FloatType: 0,
    types.BoolType: False,
    types.CustomType: 0,  # a Quantity
}


def decoder_of(view: type) -> Decoder:
    """From the API server's JSON. A view's own `from_json` replaces the decoding."""
    return getattr(view, "from_json", None) or declared_decoder(view)


@cache
def declared_decoder(view: type) -> Decoder:
    """Raises `msgspec.ValidationError`."""
    decode: Decoder = msgspec.json.Decoder(view, dec_hook=from_text).decode
    is_custom = not is_built_in(getattr(view, "__api__", "v1"))

    def decode_leniently(raw: Any) -> Any:
        try:
            return decode(raw)
        except msgspec.ValidationError:  # the slow way is only for the objects that need it
            obj = msgspec.json.decode(raw)
        # People write the spec of a custom resource. If a text or number that has no default is
        # missing there, it is their mistake, and acting on a zero could do harm.
        _fill(shape_for(view), obj, required_in="spec" if is_custom else "")
        return decode(msgspec.json.encode(obj))

    return decode_leniently


def with_zeros(view: type, manifest: dict[str, Any]) -> dict[str, Any]:
    """A copy in which every missing field that has no default is empty, even in the spec."""
    copy: dict[str, Any] = to_json(manifest)
    _fill(shape_for(view), copy)
    return copy


def _fill(shape: Shape, value: Any, *, zeros: bool = True, required_in: str = "") -> None:
    """Removes the nulls that the shape does not accept, and adds what has no default."""
    if shape.is_any:
        return
    if isinstance(value, list) and shape.items:
        for item in value:
            _fill(shape.items, item, zeros=zeros)
    elif isinstance(value, dict):
        for name in [*value] if shape.values else shape.parts:
            inner = shape.at(name)
            assert inner
            if value.get(name) is None and not inner.accepts_null:
                value.pop(name, None)
            is_required = name in shape.fields and shape.fields[name].required
            if is_required and name not in value and len(shape.classes) == 1:
                value.update(_empty(name, inner, zeros=zeros))
            if name in value:
                _fill(inner, value[name], zeros=zeros and name != required_in)


def _empty(name: str, shape: Shape, *, zeros: bool) -> dict[str, Any]:
    """`{name: empty value}`, or `{}` for a type with no empty value, such as a time or an Enum."""
    if shape.accepts_null:
        return {name: None}
    if shape.classes or shape.values:
        return {name: {}}
    if shape.items:
        return {name: []}
    kind = type(shape.members[0])
    return {name: _ZEROS[kind]} if zeros and kind in _ZEROS else {}
