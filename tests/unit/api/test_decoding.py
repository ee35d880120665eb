"""How an object's JSON becomes a typed view."""

import msgspec
import pytest

from kubeshard import (
    Fields,
    FullMetadata,
    Resource,
    field,
)
from kubeshard.testing import FakeContext


class Part(Fields):
    ready: int
    names: tuple[str, ...]
    size: int = 5
    notes: dict[str, str] = field(default_factory=dict)


class Thing(Resource, api="example.com/v1"):
    metadata: FullMetadata
    spec: Part
    status: Part


def test_null_and_absent_values_read_as_their_default_or_as_empty():
    spec = {"ready": 1, "names": None, "size": None, "notes": {"a": None, "b": "c"}}
    thing = FakeContext().add(Thing, {"metadata": {"name": "t", "labels": None}, "spec": spec})
    assert thing.spec == Part(ready=1, names=(), size=5, notes={"b": "c"})
    assert (thing.status, thing.metadata.labels) == (Part(ready=0, names=()), {})
    with pytest.raises(msgspec.ValidationError, match=r"missing required field `ready`.*spec"):
        FakeContext().add(Thing, {"metadata": {"name": "t"}, "spec": {}})
