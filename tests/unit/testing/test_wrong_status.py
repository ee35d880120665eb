"""A status that the API server would refuse fails in a unit test."""

import pytest

from kubeshard import Condition, Controller
from kubeshard.manifests.crd import crd_text
from kubeshard.testing import FakeContext
from tests.engine.authoring.database import Database, databases

MANIFEST = {"metadata": {"name": "db"}, "spec": {"engine": "pg"}}
READY = {"type": "Ready", "status": "True"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"replcas": 1}, "Status declares no field 'replcas'"),
        ({"replicas": "1"}, r"Expected `int`, got `str` - at `\$.status.replicas`"),
        ({"conditions": [Condition(type="Ready", status=True)]}, r"conditions\[0\].status"),
        ({"total": "much"}, "'much' is not a quantity"),
        (
            {"conditions": [READY | {"mesage": "up"}]},
            r"Database.status.conditions\[0\] has no field 'mesage' in its CRD \(is it message\?\)",
        ),
    ],
)
def test_a_misspelt_field_or_a_wrong_type_is_named(fields, message):
    ctx = FakeContext(controller=databases)
    with pytest.raises(TypeError, match=message):
        ctx.patch_status(ctx.add(Database, MANIFEST), **fields)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("ids:\n                type: string", r"no field 'id' in its CRD \(is it ids\?\)"),
        ("id:\n                type: integer", "status.id has the type integer in its CRD"),
    ],
)
def test_a_view_that_disagrees_with_a_written_crd_is_noticed(tmp_path, written, message):
    crd = tmp_path / "crd.yaml"
    crd.write_text(crd_text(Database).replace("id:\n                type: string", written))
    ctx = FakeContext(controller=Controller("written", Database, crds=crd))
    db = ctx.add(Database, MANIFEST)
    assert ctx.patch_status(db, replicas=1, conditions=[READY])
    with pytest.raises(TypeError, match=message):
        ctx.patch_status(db, id="a")
