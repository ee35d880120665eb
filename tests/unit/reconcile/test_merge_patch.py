"""The patch that is sent for a change of status."""

import pytest

from kubeshard import Metadata
from kubeshard.reconcile.merge_patch import Change
from tests.unit.api.test_declarations import Status, Thing


@pytest.mark.parametrize(
    ("stored", "wanted", "patch"),
    [
        (None, {"ready_count": 0, "note": None}, {"readyCount": 0}),
        (Status(ready_count=2), {"ready_count": 2}, {}),
        (Status(ready_count=2), {"ready_count": None}, {"readyCount": None}),
        (Status(), {"ready_count": None, "addresses": None}, {}),
        (
            Status(addresses={"a": "1", "b": "2", "c": "3"}),
            {"addresses": {"a": "1", "b": "9"}},
            {"podIPs": {"b": "9", "c": None}},
        ),
    ],
)
def test_a_status_patch_holds_only_the_difference(stored, wanted, patch):
    assert (
        Change(Thing(metadata=Metadata(name="t"), status=stored), wanted, status=True).patch.get(
            "status", {}
        )
        == patch
    )


def test_a_status_field_that_is_not_declared_is_refused():
    with pytest.raises(TypeError, match="declares no field 'ready'"):
        Change(Thing(metadata=Metadata(name="t")), {"ready": 1}, status=True)
