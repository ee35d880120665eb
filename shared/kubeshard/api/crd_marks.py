"""What an author puts in `Annotated` to shape a generated CRD. None of it changes decoding."""

from typing import Any, NamedTuple

from msgspec import Meta


class Column(NamedTuple):
    name: str
    wide: bool


class Rule(NamedTuple):
    expression: str
    message: str


IMMUTABLE, SCALE = "immutable", "scale"
_PREFIX = "kubeshard "
Mark = Column | Rule | str


def column(name: str, *, wide: bool = False) -> Meta:
    """Shows the field in `kubectl get`, or with `wide` only in `kubectl get -o wide`.

    On a list of conditions, it shows the status of the condition whose type is `name`.
    """
    return _mark(Column(name, wide))


def rule(expression: str, message: str) -> Meta:
    """The API server refuses, with `message`, a value for which this CEL expression is false."""
    return _mark(Rule(expression, message))


def immutable() -> Meta:
    """Once the object exists, the API server refuses to change, add or remove the field."""
    return _mark(IMMUTABLE)


def scale() -> Meta:
    """Marks the wanted replicas, the actual replicas or the pods' selector, for `/scale`."""
    return _mark(SCALE)


def marks_in(extra: dict[str, Any] | None) -> list[Mark]:
    """`extra` is that of a `Meta`, or of msgspec's description of an annotated type."""
    return [mark for key, mark in (extra or {}).items() if str(key).startswith(_PREFIX)]


def _mark(mark: Mark) -> Meta:
    # msgspec merges the `extra` of all that annotate one type, so each mark needs its own key.
    return Meta(extra={f"{_PREFIX}{mark}": mark})
