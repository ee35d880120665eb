"""A CustomResourceDefinition from a view. The API server then keeps only the declared fields."""

import inspect
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect as types

from kubeshard.api.resource import Resource
from kubeshard.errors import SetupError

Schema = dict[str, Any]

_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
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
_MOST_COLUMNS = 4


def crd_text(given: Path | type[Resource]) -> str:
    """The YAML for a controller's `crds`."""
    if not isinstance(given, Path):
        return yaml.dump(crd_for(given), sort_keys=False)
    try:
        return given.read_text("utf-8-sig")
    except OSError as error:
        raise SetupError(f"cannot read {given} ({error.strerror}): correct `crds=`") from None


def crd_for(resource: type[Resource]) -> Schema:
    (group, _, version), kind = resource.__api__.rpartition("/"), resource.__kind__
    if "." not in group:
        raise SetupError(
            f'a CRD for {kind} needs a domain as its group, as in api="example.com/v1"'
        )
    schema = _schema(types.type_info(resource), kind, ())
    properties = schema["properties"]
    properties |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
    columns = [
        {"name": name, "type": shown["type"], "jsonPath": f".status.{name}"}
        for name, shown in properties.get("status", {}).get("properties", {}).items()
        if shown.get("type") in ("string", "integer", "boolean")
    ]
    age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    api_resource = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}} if "status" in properties else {},
        "additionalPrinterColumns": [*columns[:_MOST_COLUMNS], age],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.__plural__}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if resource.__namespaced__ else "Cluster",
            "names": {"kind": kind, "plural": resource.__plural__},
            "versions": [api_resource],
        },
    }


def _schema(info: types.Type, path: str, within: tuple[type, ...]) -> Schema:
    if isinstance(info, types.Metadata):
        return _schema(info.type, path, within) | (info.extra_json_schema or {})
    schema = _unconstrained(info, path, within)
    for attribute, keyword in _LIMITS.items():
        if (limit := getattr(info, attribute, None)) is not None:
            schema[keyword] = limit
            if attribute in ("gt", "lt"):
                schema[f"exclusive{keyword.title()}"] = True
    for end in ("min", "max"):
        if (length := getattr(info, f"{end}_length", None)) is not None:
            schema[end + _LENGTHS[schema["type"]]] = length
    return schema


def _unconstrained(info: types.Type, path: str, within: tuple[type, ...]) -> Schema:
    if type(info) in _PLAIN:
        return dict(_PLAIN[type(info)])
    if isinstance(info, types.StructType) and info.cls not in within:
        return _object(info, path, within)
    if isinstance(info, types.CollectionType):
        return {"type": "array", "items": _schema(info.item_type, path, within)}
    if isinstance(info, types.DictType):
        values = _schema(info.value_type, path, within)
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
            return _schema(members[0], path, within)
        if set(map(type, members)) == {types.IntType, types.StrType}:
            return {"x-kubernetes-int-or-string": True}
    raise SetupError(
        f"a CRD cannot describe the type of {path}: declare it as Any, or write the CRD"
    )


def _object(info: types.StructType, path: str, within: tuple[type, ...]) -> Schema:
    properties, required = {}, []
    for field in info.fields:
        name, inner = field.encode_name, f"{path}.{field.encode_name}"
        if not within and name == "metadata":
            properties[name] = {"type": "object"}
            continue
        properties[name] = _schema(field.type, inner, (*within, info.cls))
        # A status gets no required fields or defaults: it starts empty, and is written piece by
        # piece.
        if inner.split(".")[1] == "status":
            continue
        if field.required:
            required.append(name)
        elif field.default and field.default is not msgspec.NODEFAULT:
            properties[name]["default"] = msgspec.json.decode(msgspec.json.encode(field.default))
    described = {"description": inspect.cleandoc(info.cls.__doc__)} if info.cls.__doc__ else {}
    return {"type": "object", **described, "properties": properties} | (
        {"required": required} if required else {}
    )
