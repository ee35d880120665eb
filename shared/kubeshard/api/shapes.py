"""What a view's declared type says about one JSON value: is it a struct, a map or a list?"""

from functools import cache
from typing import Any

import msgspec
from msgspec import inspect as types

from kubeshard.api.text_values import to_text

STRUCTS = types.StructType | types.DataclassType | types.TypedDictType

_encode = msgspec.json.Encoder(order="deterministic", enc_hook=to_text).encode
_ANY = types.AnyType()


class Shape:
    """One declared type, with `Annotated` and unions taken apart."""

    def __init__(self, info: types.Type, known: dict[int, "Shape"]) -> None:
        known[id(info)] = self  # before its parts, since a struct may contain itself

        def part(inner: types.Type) -> Shape:
            return known.get(id(inner)) or Shape(inner, known)

        self.members = _members(info)
        self.is_any = any(isinstance(m, types.AnyType | types.RawType) for m in self.members)
        self.accepts_null = self.is_any or any(isinstance(m, types.NoneType) for m in self.members)
        structs = [each for each in self.members if isinstance(each, STRUCTS)]
        self.classes: tuple[type, ...] = tuple(each.cls for each in structs)
        self.fields = {f.encode_name: f for each in structs for f in each.fields}
        """A struct's fields by their JSON names. For a union, the fields of all its structs."""
        self.json_names = {field.name: name for name, field in self.fields.items()}
        self.parts = {name: part(field.type) for name, field in self.fields.items()}
        for struct in structs:
            if tag := getattr(struct, "tag_field", None):
                self.parts[tag] = part(_ANY)
        self.values: Shape | None = self if self.is_any else None
        """The shape of the values, if this is a map."""
        self.items: Shape | None = self if self.is_any else None
        """The shape of the items, if this is a list."""
        self.is_set = False
        for each in self.members:
            if isinstance(each, types.DictType):
                self.values = part(each.value_type)
            elif isinstance(each, types.CollectionType):
                self.items = part(each.item_type)
                self.is_set = isinstance(each, types.SetType | types.FrozenSetType)
            elif isinstance(each, types.TupleType | types.NamedTupleType):
                self.items = part(_ANY)

    def at(self, name: str) -> "Shape | None":
        """The shape under a key of a struct or a map. None if the view does not declare it."""
        return self.parts.get(name, self.values)


@cache
def shape_for(declared: type) -> Shape:
    return Shape(types.type_info(declared), {})


def to_json(value: object) -> Any:
    """As the API server would receive it: lists for tuples, text for times, and so on."""
    return msgspec.json.decode(_encode(value))


def _members(info: types.Type) -> list[types.Type]:
    if isinstance(info, types.Metadata):
        return _members(info.type)
    if isinstance(info, types.UnionType):
        return [member for each in info.types for member in _members(each)]
    return [info]
