"""The checker fails when a mechanism is taken out of the engine."""

import re
from types import SimpleNamespace

import pytest

from chaos import checker
from chaos.faults import Planned
from chaos.run import run


@pytest.mark.parametrize(
    ("without", "plan", "violation"),
    [
        ("lease-check", [Planned("pause_in_a_pass", "witness", 0)], "without its lease"),
        ("exclusion", [Planned("compact_etcd", "etcd", 3)], "two passes of .* overlapped"),
        ("completeness", [Planned("flush_before_slow_lists", "redis", 0)], "wrong (status|final)"),
        (
            "expectations",
            [Planned("lagging_watch", name, 0) for name in ("east", "west")],
            "twice",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_without(without, plan, violation):
    for seed in range(4):  # a fault may miss its moment
        verdict = run(seed, plan, without)
        if found := re.search(violation, "\n".join(text for _, text in verdict.violations)):
            break
    assert found, str(verdict)
    assert str(verdict).startswith(f"seed {seed}:")
    assert plan[0].fault in str(verdict)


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
