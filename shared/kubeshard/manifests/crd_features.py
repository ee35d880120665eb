"""Turns a view's marks into a CRD's validation rules, printer columns and subresources."""

import re

from kubeshard.api.crd_marks import IMMUTABLE, SCALE, Column, Rule
from kubeshard.api.json_paths import Path
from kubeshard.errors import SetupError
from kubeshard.manifests.crd_schema import ANY_ITEM, Schema, ViewSchema

_MOST_DEFAULT_COLUMNS = 4
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
_SCALE_PATHS = {
    ("spec", "integer"): "specReplicasPath",
    ("status", "integer"): "statusReplicasPath",
    ("spec", "string"): "labelSelectorPath",
    ("status", "string"): "labelSelectorPath",
}
_CEL_RESERVED = {
    *("true", "false", "null", "in", "as", "break", "const", "continue", "else", "for", "function"),
    *("if", "import", "let", "loop", "package", "namespace", "return", "var", "void", "while"),
}
_CEL_ESCAPES = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}


def add_rules(view: ViewSchema) -> None:
    for mark, path, schema in view.marked:
        if not (isinstance(mark, Rule) or mark == IMMUTABLE):
            continue
        if "type" not in schema and "x-kubernetes-int-or-string" not in schema:
            raise SetupError(
                f"rules cannot read {view.name_of(path)}, which is Any: give it a type"
            )
        if isinstance(mark, Rule):
            _add_rule(schema, mark.expression, mark.message)
        else:
            _make_immutable(view, path, schema)


def columns(view: ViewSchema) -> list[Schema]:
    """The chosen columns or, if there are none, the first plain fields of the status."""
    chosen = [
        _column(view, mark, path, schema)
        for mark, path, schema in view.marked
        if isinstance(mark, Column)
    ]
    status = view.root["properties"].get("status", {}).get("properties", {})
    plain = [
        {"name": name, "type": schema["type"], "jsonPath": _json_path(("status", name))}
        for name, schema in status.items()
        if schema.get("type") in ("string", "integer", "boolean")
    ]
    return [*(chosen or plain[:_MOST_DEFAULT_COLUMNS]), _AGE]


def subresources(view: ViewSchema) -> Schema:
    found: Schema = {"status": {}} if "status" in view.root["properties"] else {}
    marked = [each for each in view.marked if each.mark == SCALE]
    paths = {
        _SCALE_PATHS.get((path[0], schema.get("type", ""))): _json_path(path)
        for _, path, schema in marked
        if path and ANY_ITEM not in path
    }
    is_whole = {"specReplicasPath", "statusReplicasPath"} <= paths.keys()
    if marked and (not is_whole or None in paths or len(paths) < len(marked)):
        raise SetupError(
            f"{view.kind} needs `scale()` on one int of its spec, one int of its status, and at "
            "most one str that holds the pods' selector. None of them may be in a list or map."
        )
    return found | {"scale": paths} if marked else found


def _add_rule(schema: Schema, expression: str, message: str, **more: str) -> None:
    # The API server refuses a line break in a message.
    rule = {"rule": expression, "message": " ".join(message.split()), **more}
    schema["x-kubernetes-validations"] = [*schema.get("x-kubernetes-validations", ()), rule]


def _make_immutable(view: ViewSchema, path: Path, schema: Schema) -> None:
    _require_one_value(view, path, "immutable")
    _add_rule(schema, "self == oldSelf", "is immutable")
    # That rule runs only if both versions have the field. Adding or removing the field, or a part
    # that holds it, can only be seen from the root.
    steps = [_cel_name(view, path, name) for name in path]
    now, before = (
        " && ".join(f"has({'.'.join([root, *steps[: end + 1]])})" for end in range(len(steps)))
        for root in ("self", "oldSelf")
    )
    where = "".join(f".{name}" if name.isalnum() else f"['{name}']" for name in path)
    if path[0] == "status":  # an object is created without one, so its first write must pass
        expression, message = f"!({before}) || ({now})", "is immutable, and cannot be removed"
    else:
        expression, message = (
            f"({now}) == ({before})",
            "is immutable, and cannot be added or removed",
        )
    _add_rule(view.root, expression, message, fieldPath=where)


def _cel_name(view: ViewSchema, path: Path, name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z_./-][\w./-]*", name, re.ASCII):
        raise SetupError(
            f"{view.name_of(path)} cannot be immutable, as no rule can name {name!r}: rename it"
        )
    if name in _CEL_RESERVED:
        return f"__{name}__"
    return re.sub(r"__|[./-]", lambda found: _CEL_ESCAPES[found[0]], name)


def _column(view: ViewSchema, mark: Column, path: Path, schema: Schema) -> Schema:
    _require_one_value(view, path, "a column")
    json_path, kind = _json_path(path), schema.get("type", "string")
    if {"type", "status"} <= schema.get("items", {}).get("properties", {}).keys():
        json_path += f'[?(@.type=="{mark.name}")].status'
    if schema.get("format") == "date-time":
        kind = "date"
    elif kind in ("array", "object"):
        kind = "string"
    priority = {"priority": 1} if mark.wide else {}
    return {"name": mark.name, "type": kind, "jsonPath": json_path, **priority}


def _require_one_value(view: ViewSchema, path: Path, what: str) -> None:
    if ANY_ITEM in path:
        raise SetupError(
            f"{view.name_of(path)} cannot be {what}, since it is inside a list or map: "
            f"mark {view.name_of(path[: path.index(ANY_ITEM)])} as a whole"
        )
    if not path:
        raise SetupError(f"`rules` of {view.kind} takes only `rule(...)`: put the rest on fields")


def _json_path(path: Path) -> str:
    return "".join("." + name.replace(".", r"\.") for name in path)
