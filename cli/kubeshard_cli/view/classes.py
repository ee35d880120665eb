"""Writes the source of the view classes for the chosen fields of a kind."""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from kubeshard.api.builtin_kinds import plural_of
from kubeshard.api.resource import FullMetadata, Metadata
from kubeshard.kube.discovery import APIResource
from kubeshard.kube.schema import KindSchema, Schema, element_of
from kubeshard_cli.view import python_text as text
from kubeshard_cli.view.choice import Choice

Path = tuple[str, ...]

_WHOLE = Choice(whole=True)
_IMPORTABLE = (
    *("Any", "Condition", "Fields", "FullMetadata"),
    *("LabelSelector", "Metadata", "Quantity", "Resource"),
)
_READY_MADE = {
    "io.k8s.apimachinery.pkg.api.resource.Quantity": "Quantity",
    "io.k8s.apimachinery.pkg.apis.meta.v1.Condition": "Condition",
    "io.k8s.apimachinery.pkg.apis.meta.v1.LabelSelector": "LabelSelector",
}
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_ZEROS = {"str": '""', "bytes": 'b""', "int": "0", "float": "0.0", "bool": "False"}
_UNNAMEABLE = re.compile(r'["\\\x00-\x1f]')  # msgspec refuses these in a field's name


class _Place(NamedTuple):
    path: Path
    choice: Choice
    within: tuple[str, ...] = ()
    """The names of the schemas that enclose it, to notice one that contains itself."""


class ViewSource:
    def __init__(self, published: KindSchema, kind: APIResource) -> None:
        self._published = published
        self._kind = kind
        self._imports = {"Resource"}
        self._classes: dict[str, str] = {}
        """The source of each nested class by its name. A class comes after those that it uses."""
        name = text.class_name(kind.kind)
        self._name = f"{name}View" if name in _IMPORTABLE else name

    def module(self, choice: Choice) -> str:
        kind, parts = self._kind, dict(choice.parts)
        lines = self._metadata(parts.pop("metadata", Choice()))
        lines += self._fields(self._published.root, _Place((), Choice(parts=parts)))
        options = ["Resource", f"api={text.quoted(kind.api)}"]
        if self._name != kind.kind:
            options.append(f"kind={text.quoted(kind.kind)}")
        if kind.plural != plural_of(kind.api, kind.kind):
            options.append(f"plural={text.quoted(kind.plural)}")
        if not kind.namespaced:
            options.append("namespaced=False")
        view = _class(self._name, options, lines)
        return "\n\n\n".join([self._import_lines(), *self._classes.values(), view])

    def _import_lines(self) -> str:
        names = sorted(self._imports - {"Any"})
        line = f"from kubeshard import {', '.join(names)}"
        if not text.fits(line):
            line = "from kubeshard import (\n" + "".join(f"    {name},\n" for name in names) + ")"
        return "from typing import Any\n\n" + line if "Any" in self._imports else line

    def _metadata(self, choice: Choice) -> list[str]:
        """All of `metadata` means `FullMetadata`, since the rest is bookkeeping that is large."""
        base = FullMetadata if choice.whole else Metadata
        extra = {k: v for k, v in choice.parts.items() if k not in base.__struct_encode_fields__}
        if not (extra or choice.whole):
            return []
        name = self._imported(base.__name__)
        if extra:
            schema, _ = self._published.resolve(self._published.root["properties"]["metadata"])
            name = self._struct(schema, _Place(("metadata",), Choice(parts=extra)), name)
        return [f"    metadata: {name}"]

    def _struct(self, schema: Schema, place: _Place, base: str = "Fields") -> str:
        lines = self._fields(schema, place)
        for name in self._names_for(place.path):
            source = _class(name, [self._imported(base)], lines)
            if self._classes.setdefault(name, source) == source:
                break
        return name

    def _names_for(self, path: Path) -> Iterator[str]:
        """Names for a nested class, from the best one on. There is no last one."""
        reserved = {self._name, *_IMPORTABLE}
        if len(path) > 1:  # `DeploymentSpec` is for `spec`, and not for `spec.template.spec`
            top_level = self._published.root["properties"]
            reserved |= {text.class_name(self._name, each) for each in top_level}
        attribute = text.attribute_name(path[-1], ())
        endings = [path[-length:] for length in range(1, len(path) + 1)]
        for words in [*((self._name, *each) for each in endings), *endings]:
            name = text.class_name(*words)
            if name not in reserved and text.fits(f"    {attribute}: tuple[{name}, ...] = field("):
                yield name
        yield from (name for n in count(1) if (name := f"Part{n}") not in reserved)

    def _fields(self, schema: Schema, place: _Place) -> list[str]:
        choice, known = place.choice, schema["properties"]
        lines: dict[str, str] = {}
        for name, part in (dict.fromkeys(known, _WHOLE) if choice.whole else choice.parts).items():
            inner = place._replace(path=(*place.path, name), choice=part)
            is_always_set = name in schema.get("required", ()) or "default" in known[name]
            declared = self._type(known[name], inner)
            declared, default = _with_default(declared, inner.path, is_always_set)
            attribute = text.attribute_name(name, lines)
            lines[attribute] = self._field(attribute, name, declared, default)
        return list(lines.values())

    def _field(self, attribute: str, json_name: str, declared: str, default: str) -> str:
        """`default` is a keyword argument of `field`, or empty for a field that has none."""
        start = f"    {attribute}: {declared}"
        plain = f"{start} = {default.removeprefix('default=')}"
        arguments = [default] if default else []
        if text.needs_json_name(attribute, json_name):
            arguments.insert(0, f"name={text.quoted(json_name)}")
        elif not default:
            return start
        elif default.startswith("default=") and text.fits(plain):
            return plain
        return text.call(f"{start} = {self._imported('field')}", arguments)

    def _type(self, given: Schema, place: _Place) -> str:
        schema, name = self._published.resolve(given)
        if name in place.within:
            return self._imported("Any")
        place = place._replace(within=(*place.within, name)) if name else place
        if name in _READY_MADE and place.choice.whole:
            return self._imported(_READY_MADE[name])
        if schema.get("x-kubernetes-int-or-string") or schema.get("format") == "int-or-string":
            # A CRD marks a quantity only by its pattern.
            is_quantity = "[KMGTPE]i" in schema.get("pattern", "")
            return self._imported("Quantity") if is_quantity else "int | str"
        kind = schema.get("type")
        if kind in _SCALARS:
            return "bytes" if schema.get("format") == "byte" else _SCALARS[kind]
        if _is_struct(schema, place.choice):
            return self._struct(schema, place)
        if kind not in ("array", "object"):
            return self._imported("Any")
        element: Any = element_of(schema)
        inner = self._type(element, place) if element else self._imported("Any")
        if inner != "Any" and element.get("nullable"):
            inner += " | None"
        return f"tuple[{inner}, ...]" if kind == "array" else f"dict[str, {inner}]"

    def _imported(self, name: str) -> str:
        self._imports.add(name)
        return name


def can_be_declared(json_name: str) -> bool:
    return not _UNNAMEABLE.search(json_name)


def _is_struct(schema: Schema, choice: Choice) -> bool:
    """An object that is wanted whole is a dictionary if a class could not hold all of it."""
    names = schema.get("properties", {})
    is_open = schema.get("x-kubernetes-preserve-unknown-fields")
    return bool(names) and not (choice.whole and (is_open or not all(map(can_be_declared, names))))


def _with_default(declared: str, path: Path, is_always_set: bool) -> tuple[str, str]:
    """The field's type and default. It is optional where absence may differ from emptiness.

    An absent `runAsUser` is not 0, and an absent `emptyDir` is not an empty one. But a count that
    is absent from a status is 0.
    """
    if declared.startswith("tuple["):
        return declared, "default=()"
    if declared.startswith("dict["):
        return declared, "default_factory=dict"
    if declared == "Any":
        return declared, "default=None"
    if declared in _ZEROS:
        if is_always_set or declared in ("str", "bytes") or path[0] in ("status", "metadata"):
            return declared, f"default={_ZEROS[declared]}"
    elif declared in ("int | str", "Condition"):
        if is_always_set:
            return declared, "" if declared == "Condition" else "default=0"
    elif is_always_set or path in (("spec",), ("status",)):
        return declared, f"default_factory={declared}"
    return f"{declared} | None", "default=None"


def _class(name: str, bases: list[str], lines: list[str]) -> str:
    return "\n".join([text.call(f"class {name}", bases, ":"), *(lines or ["    pass"])])
