"""Looks up the fields that the user has named in a kind's schema."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from kubeshard.errors import SetupError
from kubeshard.kube.schema import KindSchema, Schema, element_of, suggestion
from kubeshard_cli.tables import printable


@dataclass
class Choice:
    """What is wanted of one value. For a list or a map, it applies to each element."""

    whole: bool = False
    parts: dict[str, "Choice"] = field(default_factory=dict)


def path_of(published: KindSchema, kind: str, text: str) -> tuple[str, ...]:
    """The JSON names in `spec.containers.image`. Lists and maps take no step of their own."""
    path: tuple[str, ...] = ()
    schema, rest = published.root, text.removeprefix(".")
    while True:
        fields = _fields_in(published, schema)
        # A name may itself hold dots, so the longest one that fits is taken.
        fitting = [name for name in fields if re.match(rf"{re.escape(name)}($|[.\[])", rest)]
        if not fitting:
            raise SetupError(printable(_no_such_field(kind, path, rest, fields)))
        name = max(fitting, key=len)
        path, schema = (*path, name), fields[name]
        # People who are used to JSONPath write `containers[*].image`.
        if not (rest := re.sub(r"^(\[\*?\])*\.?", "", rest.removeprefix(name))):
            return path


def choice_of(paths: Iterable[tuple[str, ...]]) -> Choice:
    root = Choice()
    for path in paths:
        choice = root
        for name in path:
            choice = choice.parts.setdefault(name, Choice())
        choice.whole = True
    return root


def _fields_in(published: KindSchema, schema: Schema) -> dict[str, Schema]:
    schema, _ = published.resolve(schema)
    element = element_of(schema)
    return _fields_in(published, element) if element else dict(schema.get("properties", {}))


def _no_such_field(kind: str, path: tuple[str, ...], rest: str, fields: Iterable[str]) -> str:
    if not fields:
        return f"the schema of {kind} names no fields inside {'.'.join(path)}: ask for all of it"
    name = rest.partition(".")[0]
    hint = suggestion(name, fields) or f". Choose from {', '.join(fields)}."
    return f"{kind} has no field {'.'.join((*path, name))}{hint}"
