"""Turns a view's types into the OpenAPI schema of a CRD, and finds the fields that are marked."""

import ast
import inspect
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec
from msgspec import inspect as types

from kubeshard.api import crd_marks
from kubeshard.api.crd_marks import Column, Mark, Rule, marks_in
from kubeshard.api.json_paths import Path, merged
from kubeshard.api.quantity import Quantity
from kubeshard.api.resource import Resource
from kubeshard.api.shapes import to_json
from kubeshard.api.source_code import module_source
from kubeshard.errors import SetupError

Schema = dict[str, Any]

ANY_ITEM = "*"
"""In a path, it stands for each item of a list or value of a map."""

_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
_INT_OR_STRING = {"x-kubernetes-int-or-string": True}
# It admits nothing that `Quantity.parse` would refuse.
_QUANTITY = _INT_OR_STRING | {
    "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[eE][+-]?[0-9]{1,3}|[numkMGTPE])?$",
    "maxLength": 64,
}
_PLAIN: dict[type, Schema] = {
    types.StrType: {"type": "string"},
    types.IntType: {"type": "integer"},
    types.FloatType: {"type": "number"},
    types.BoolType: {"type": "boolean"},
    types.DateTimeType: {"type": "string", "format": "date-time"},
    types.BytesType: {"type": "string", "format": "byte"},
    types.AnyType: _ANYTHING,
}
_LIMITS = {"ge": "minimum", "gt": "minimum", "le": "maximum", "lt": "maximum", "pattern": "pattern"}
_LENGTHS = {"string": "Length", "array": "Items", "object": "Properties"}
_parse = lru_cache(maxsize=16)(ast.parse)
_MARKERS = (crd_marks.column, crd_marks.rule, crd_marks.immutable, crd_marks.scale)


class Marked(NamedTuple):
    mark: Mark
    path: Path
    schema: Schema


class ViewSchema:
    def __init__(self, resource: type[Resource]) -> None:
        self.kind = resource.__kind__
        self.marked: list[Marked] = []
        """In the order in which the view declares the fields."""
        self._empty_defaults: list[tuple[Path, Schema, types.Field]] = []
        self.root = self._schema(types.type_info(resource), (), ())
        self.root["properties"] |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
        for meta in resource.__rules__:
            self._note_marks(meta.extra, (), self.root)
        if any(not isinstance(mark, Column) for mark, _, _ in self.marked):
            self._add_empty_defaults()

    def name_of(self, path: Path) -> str:
        return ".".join((self.kind, *path))

    def _schema(self, info: types.Type, path: Path, within: tuple[type, ...]) -> Schema:
        if isinstance(info, types.Metadata):
            schema = self._schema(info.type, path, within)
            schema.update(info.extra_json_schema or {})
            self._note_marks(info.extra, path, schema)
            return schema
        schema = self._unconstrained(info, path, within)
        for attribute, keyword in _LIMITS.items():
            if (limit := getattr(info, attribute, None)) is not None:
                schema[keyword] = limit
                if attribute in ("gt", "lt"):
                    schema[f"exclusive{keyword.title()}"] = True
        for end in ("min", "max"):
            if (length := getattr(info, f"{end}_length", None)) is not None:
                schema[end + _LENGTHS[schema["type"]]] = length
        return schema

    def _note_marks(self, extra: dict[str, Any] | None, path: Path, schema: Schema) -> None:
        self.marked += [Marked(mark, path, schema) for mark in marks_in(extra)]

    def _unconstrained(self, info: types.Type, path: Path, within: tuple[type, ...]) -> Schema:
        if type(info) in _PLAIN:
            return dict(_PLAIN[type(info)])
        if info == types.CustomType(Quantity):
            return dict(_QUANTITY)
        if isinstance(info, types.StructType) and info.cls not in within:
            return self._object(info, path, within)
        if isinstance(info, types.CollectionType):
            items = self._schema(info.item_type, (*path, ANY_ITEM), within)
            return {"type": "array", "items": items}
        if isinstance(info, types.DictType):
            values = self._schema(info.value_type, (*path, ANY_ITEM), within)
            return {"type": "object"} | (
                _ANYTHING if values == _ANYTHING else {"additionalProperties": values}
            )
        if isinstance(info, types.LiteralType | types.EnumType):
            options = (
                info.values if isinstance(info, types.LiteralType) else [m.value for m in info.cls]
            )
            return {
                "type": "string" if isinstance(options[0], str) else "integer",
                "enum": list(options),
            }
        if isinstance(info, types.UnionType):
            members = [each for each in info.types if not isinstance(each, types.NoneType)]
            if len(members) == 1:
                return self._schema(members[0], path, within)
            if set(map(type, members)) == {types.IntType, types.StrType}:
                return dict(_INT_OR_STRING)
        raise SetupError(
            f"a CRD cannot describe the type of {self.name_of(path)}: "
            "declare it as Any, or write the CRD"
        )

    def _object(self, info: types.StructType, path: Path, within: tuple[type, ...]) -> Schema:
        properties: Schema = {}
        required, docstrings = [], _field_docstrings(info.cls)
        hints = get_type_hints(info.cls, include_extras=True)
        for field in info.fields:
            name, inner = field.encode_name, (*path, field.encode_name)
            if inner == ("metadata",):
                properties[name] = {"type": "object"}
                continue
            _refuse_uncalled_marks(hints[field.name], self.name_of(inner))
            schema = properties[name] = self._schema(field.type, inner, (*within, info.cls))
            if field.name in docstrings:
                schema["description"] = docstrings[field.name]
            # A status gets no required fields or defaults: it starts empty, and is written piece by
            # piece.
            if inner[0] == "status":
                continue
            if field.required:
                required.append(name)
            elif field.default and field.default is not msgspec.NODEFAULT:
                schema["default"] = merged(None, to_json(field.default))  # this drops the nulls
            elif field.default is not None:
                self._empty_defaults.append((inner, schema, field))
        described = {"description": inspect.cleandoc(info.cls.__doc__)} if info.cls.__doc__ else {}
        return {"type": "object", **described, "properties": properties} | (
            {"required": required} if required else {}
        )

    def _add_empty_defaults(self) -> None:
        """Has the API server fill in defaults such as 0, so that rules see what the view reads.

        Otherwise a rule or a read of `/scale` would fail on the absent field, and writing out the
        default of an immutable field would count as adding it.
        """
        has_rule = {path for mark, path, _ in self.marked if isinstance(mark, Rule)}
        for path, schema, field in self._empty_defaults:  # a part comes after its own fields
            factory = field.default_factory
            if isinstance(factory, msgspec.StructMeta):
                parts = schema["properties"].items()
                schema["default"] = {k: part["default"] for k, part in parts if "default" in part}
            # The API server rejects a CRD if a default breaks the field's own rules or limits.
            elif path not in has_rule:
                is_collection = factory in (dict, list, tuple, set, frozenset)
                empty = factory() if callable(factory) and is_collection else field.default
                if empty not in (msgspec.NODEFAULT, msgspec.UNSET) and _admits(schema, empty):
                    schema["default"] = to_json(empty)


def _admits(schema: Schema, empty: object) -> bool:
    """Whether 0, "" or an empty collection is surely within the schema's limits."""
    if "enum" in schema:
        return empty in schema["enum"]
    low, high = schema.get("minimum", -1), schema.get("maximum", 1)
    return not (
        (low >= 0 if schema.get("exclusiveMinimum") else low > 0)
        or (high <= 0 if schema.get("exclusiveMaximum") else high < 0)
        or any(map(schema.get, ("pattern", "format", "minLength", "minItems", "minProperties")))
    )


def _refuse_uncalled_marks(hint: object, where: str) -> None:
    """msgspec would ignore `Annotated[str, immutable]`, and the field would stay unprotected."""
    for each in get_args(hint):
        if each in _MARKERS:
            raise SetupError(f"{where} has `{each.__name__}` without its parentheses: add them")
        _refuse_uncalled_marks(each, where)


def _field_docstrings(struct: type) -> dict[str, str]:
    """The string under each field. Python keeps none of them, so they are read from the source."""
    found = {}
    for cls in reversed(struct.__mro__):
        for first, second in pairwise(_statements_of(cls)):
            match first, second:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


def _statements_of(cls: type) -> list[ast.stmt]:
    node: Any = _parse(module_source(cls.__module__))
    for name in cls.__qualname__.replace(".<locals>", "").split("."):
        scopes = (n for n in ast.walk(node) if isinstance(n, ast.ClassDef | ast.FunctionDef))
        if not (node := next((n for n in scopes if n.name == name and n is not node), None)):
            return []
    return list(node.body)
