"""How long one RQ job goes on draining its shards."""

import pytest

from kubeshard_workers.jobs import drain


@pytest.mark.parametrize(
    ("backlogs", "looks"), [([False], 1), ([True, False], 2), ([True] * 99, 10)]
)
def test_a_job_outlasts_its_slice_only_while_every_shard_has_a_backlog(backlogs, looks):
    answers = iter(backlogs)
    drain([0], lambda *_: None, answers.__next__, 0)
    assert len(backlogs) - len(list(answers)) == looks
