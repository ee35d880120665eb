"""Paths into JSON objects, and merge patches of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from kubeshard.api.resource import Resource
from kubeshard.api.shapes import to_json

Patch = dict[str, Any]
Path = tuple[str, ...]


def merged(value: Any, patch: Any) -> Any:
    """What the API server makes of a value with a merge patch (RFC 7386)."""
    if not isinstance(patch, dict):
        return patch
    result = dict(value) if isinstance(value, dict) else {}
    for name, part in patch.items():
        if part is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), part)
    return result


def leaf_paths(patch: Patch) -> Iterator[Path]:
    """Where a patch sets or removes something. A list counts as one value."""
    for name, part in patch.items():
        if isinstance(part, dict):
            yield from ((name, *path) for path in leaf_paths(part))
        else:
            yield (name,)


def differs_elsewhere(before: Resource, after: Resource, paths: Iterable[Path]) -> bool:
    """Whether two versions of an object's view differ in more than these paths."""
    ignored = [*paths, ("metadata", "resourceVersion"), ("metadata", "generation")]
    old, new = to_json(before), to_json(after)
    for path in ignored:
        for parent in (value_at(old, path[:-1]), value_at(new, path[:-1])):
            if isinstance(parent, dict):
                parent.pop(path[-1], None)
    return _leaves(old) != _leaves(new)


def _leaves(value: Patch) -> dict[Path, Any]:
    return {path: leaf for path in leaf_paths(value) if (leaf := value_at(value, path)) is not None}


def value_at(value: Any, path: Path) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
