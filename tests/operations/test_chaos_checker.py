"""The checker fails when a mechanism is taken out of the engine."""

import re

import pytest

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
