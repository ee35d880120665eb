"""Finds the fields that a view declares and its kind lacks. They would always read as absent."""

import difflib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from kubeshard.kube.cluster import Cluster


class _Components(msgspec.Struct):
    schemas: dict[str, msgspec.Raw]


class _Document(msgspec.Struct):
    components: _Components


def unknown_fields(
    cluster: Cluster, api: str, kind: str, paths: Iterable[tuple[str, ...]]
) -> Iterator[str]:
    """Yields the dotted path of each unknown field, with the most similar known name if any."""
    body = cluster.get(f"/openapi/v3{cluster.discovery.find(api, kind).root}")
    schemas = msgspec.json.decode(body, type=_Document).components.schemas

    @cache
    def named(name: str) -> Any:
        return msgspec.json.decode(schemas[name])

    def problem(schema: Any, path: tuple[str, ...]) -> str | None:
        for depth, step in enumerate(path):
            while reference := schema.get("allOf", [schema])[0].get("$ref"):
                schema = named(reference.rpartition("/")[2])
            if schema.get("x-kubernetes-preserve-unknown-fields"):
                return None
            fields, items = (
                schema.get("properties", {}),
                schema.get("items") or schema.get("additionalProperties"),
            )
            if not (schema := fields.get(step) or items) and (step == "*" or not fields):
                return None  # the server does not say what is in there
            if not schema:
                close = difflib.get_close_matches(step, fields, n=1)
                return ".".join(path[: depth + 1]) + (f" (is it {close[0]}?)" if close else "")
        return None

    suffix = f".{api.rpartition('/')[2]}.{kind}"
    for root in (named(name) for name in schemas if name.endswith(suffix)):
        yield from dict.fromkeys(filter(None, (problem(root, path) for path in paths)))
        return
