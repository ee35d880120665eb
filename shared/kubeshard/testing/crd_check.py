"""Checks a patch against the controller's own CRD, as the API server would."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from kubeshard.api.controller import Controller
from kubeshard.api.resource import Resource
from kubeshard.kube.schema import Schema, element_of, suggestion
from kubeshard.manifests.crd import crd_text

_ADMITTED: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def check_patch(controller: Controller[Any], view: type[Resource], patch: dict[str, Any]) -> None:
    """Raises `TypeError` for a field that the CRD lacks, or to which it gives another type."""
    for source in controller.crds:
        if isinstance(source, Path) or source.__kind__ == view.__kind__:
            schema = _schemas_in(source).get((view.__api__, view.__kind__), {})
            _check(schema, {k: v for k, v in patch.items() if k != "metadata"}, view.__kind__)


@cache
def _schemas_in(source: Path | type[Resource]) -> dict[tuple[str, str], Schema]:
    """By API version and kind."""
    documents = filter(None, yaml.safe_load_all(crd_text(source)))
    specs = [each["spec"] for each in documents if each["kind"] == "CustomResourceDefinition"]
    return {
        (f"{spec['group']}/{each['name']}", spec["names"]["kind"]): each["schema"][
            "openAPIV3Schema"
        ]
        for spec in specs
        for each in spec["versions"]
    }


def _check(schema: Schema, value: Any, where: str) -> None:
    if value is None or not (kind := schema.get("type")):
        return
    is_whole_number = type(value) is float and value.is_integer()
    if (int if is_whole_number else type(value)) not in _ADMITTED[kind]:
        raise TypeError(f"{where} has the type {kind} in its CRD, and cannot be {value!r}")
    for index, item in enumerate(value if kind == "array" else ()):
        _check(element_of(schema) or {}, item, f"{where}[{index}]")
    if kind != "object" or schema.get("x-kubernetes-embedded-resource"):
        return
    fields = schema.get("properties", {})
    is_open = schema.get("x-kubernetes-preserve-unknown-fields") or "additionalProperties" in schema
    for name, part in value.items():
        if name not in fields and not is_open and part is not None:
            raise TypeError(f"{where} has no field {name!r} in its CRD{suggestion(name, fields)}")
        _check(fields.get(name) or element_of(schema) or {}, part, f"{where}.{name}")
