"""Reads a kind's OpenAPI schema from a cluster, and finds the fields of a view that it lacks."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from kubeshard.kube.cluster import Cluster

Schema = dict[str, Any]

_KINDS = "x-kubernetes-group-version-kind"


class _Components(msgspec.Struct):
    schemas: dict[str, msgspec.Raw]


class _Document(msgspec.Struct):
    components: _Components


class KindSchema:
    """A group's document is large, so only the schemas that are used are decoded."""

    def __init__(self, cluster: Cluster, api: str, kind: str) -> None:
        body = cluster.get(f"/openapi/v3{cluster.discovery.find(api, kind).root}")
        self._raw = msgspec.json.decode(body, type=_Document).components.schemas
        self._decoded: dict[str, Schema] = {}
        group, _, version = api.rpartition("/")
        identity = {"group": group, "version": version, "kind": kind}
        namesakes = (self._named(name) for name in self._raw if name.endswith(f".{version}.{kind}"))
        self.root: Schema = next(
            (each for each in namesakes if identity in each.get(_KINDS, ())), {}
        )
        """Empty if the cluster publishes none."""

    def resolve(self, schema: Schema) -> tuple[Schema, str]:
        """The schema that this one refers to and its name, or else this one and no name."""
        name = ""
        while reference := schema.get("allOf", [schema])[0].get("$ref"):
            schema = self._named(name := reference.rpartition("/")[2])
        return schema, name

    def _named(self, name: str) -> Schema:
        if name not in self._decoded:
            self._decoded[name] = msgspec.json.decode(self._raw[name])
        return self._decoded[name]


def element_of(schema: Schema) -> Schema | None:
    """The schema of a list's items or a map's values."""
    element = schema.get("items") or schema.get("additionalProperties")
    return element if isinstance(element, dict) else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Text to append to an unknown name, with the most similar known one. Empty if none is."""
    spelled = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), spelled, n=1)
    return f" (is it {spelled[close[0]]}?)" if close else ""


def unknown_fields(
    cluster: Cluster, api: str, kind: str, paths: Iterable[tuple[str, ...]]
) -> Iterator[str]:
    """Yields the dotted path of each unknown field, with the most similar known name if any."""
    published = KindSchema(cluster, api, kind)

    def problem(path: tuple[str, ...]) -> str | None:
        schema = published.root
        for depth, step in enumerate(path):
            schema, _ = published.resolve(schema)
            if schema.get("x-kubernetes-preserve-unknown-fields"):
                return None
            fields = schema.get("properties", {})
            if not (inner := fields.get(step) or element_of(schema)):
                if step == "*" or not fields:
                    return None  # the server does not say what is in there
                return ".".join(path[: depth + 1]) + suggestion(step, fields)
            schema = inner
        return None

    yield from dict.fromkeys(filter(None, map(problem, paths)))
