"""The checker's verdict on histories that are written by hand."""

from types import SimpleNamespace

import pytest

from chaos import checker


@pytest.mark.parametrize(
    ("ledger_written_at", "all_well_at", "is_false"),
    [(1, 20, True), (10, 20, False), (1, 10, False), (1, 31, False)],
)
def test_status_may_not_reassure_while_a_key_is_stuck(ledger_written_at, all_well_at, is_false):
    def change(at, kind, name, **fields):
        obj = {"kind": kind, "metadata": {"name": name}, **fields}
        return SimpleNamespace(at=at, cluster="east", obj=obj)

    history = [
        change(0, "Widget", "w", spec={"value": 1}),
        change(ledger_written_at, "ConfigMap", "w-ledger"),
        change(12, "Widget", "w", spec={"value": 2}),
        change(30, "Widget", "w", spec={"value": 2}, status={"value": 2}),
    ]
    assert bool(list(checker.false_reassurances(history, [all_well_at]))) == is_false
