"""What authors declare: views and controllers."""

import asyncio

import pytest

from kubeshard import Controller, Fields, Metadata, Resource, by_label, by_namespace, field
from kubeshard.errors import SetupError


class Status(Fields):
    ready_count: int = 0
    note: str | None = None
    addresses: dict[str, str] = field(name="podIPs", default_factory=dict)


class Thing(Resource, api="example.com/v1"):
    status: Status | None = None


def test_a_views_name_follows_its_fields_mapping_and_controller():
    def name(controller="a", status=Status, mapping=None):
        class Pod(Resource, api="v1"):
            __annotations__ = {"status": status}

        return (
            Controller(controller, Thing, watches={Pod: mapping or by_label("a")}).views[Pod].name
        )

    class Wider(Status):
        extra: int = 0

    class OtherDefault(Status):
        ready_count: int = 1

    def to(key):
        return lambda pod: key

    variants = [
        {},
        {"controller": "b"},
        {"status": Wider},
        {"status": OtherDefault},
        {"mapping": by_label("b")},
        {"mapping": by_namespace()},
        {"mapping": to("x")},
        {"mapping": to("y")},
    ]
    names = [name(**variant) for variant in variants]
    assert len(set(names)) == len(variants)
    assert names == [name(**variant) for variant in variants]


def test_a_secrets_view_may_hold_no_values():
    class Annotated(Metadata):
        annotations: dict[str, str]

    class WithData(Resource, api="v1", kind="Secret"):
        data: dict[str, str]

    class WithAnnotations(Resource, api="v1", kind="Secret"):
        metadata: Annotated

    for view in (WithData, WithAnnotations):
        with pytest.raises(SetupError, match="would put Secret values into Redis"):
            Controller("a", view)


def test_mistakes_in_a_declaration_are_named():
    class Nameless(Resource):
        pass

    async def generator(thing, ctx):
        yield

    for mistake, expected in [
        (lambda: Controller("Not A Name", Thing), "cannot name a controller"),
        (lambda: Controller("a", Nameless), "names no API"),
        (lambda: Controller("a", Thing, resync=0), "positive"),
        (lambda: Controller("a", Thing).reconcile(generator), "only a lifespan may"),
        (lambda: Controller("a", Thing).lifespan(print), "must `yield` once"),
        (lambda: Controller("a", Thing).daemon(print), "must be `async def`"),
        (lambda: Controller("a", Thing, key=by_label("a")).daemon(asyncio.sleep), "no `key`"),
        (lambda: by_label("a=b,c"), "not a label key"),
    ]:
        with pytest.raises(SetupError, match=expected):
            mistake()
