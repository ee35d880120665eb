"""A short fault run. `make chaos` is the long one."""

import pytest

from chaos.faults import schedule
from chaos.run import run


@pytest.mark.timeout(420)
def test_a_seeded_run_breaks_no_guarantee():
    verdict = run(1, schedule(seed=1, count=10))
    assert verdict.violations == [], str(verdict)
    assert len(verdict.passes) >= 9
