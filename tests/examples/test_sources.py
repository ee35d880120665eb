"""What holds for the text of the three example operators."""

import pytest

from benchmarks import lines
from kubeshard_cli.view.command import view_source
from tests.support.servers import ROOT


@pytest.mark.parametrize("name", lines.OPERATORS)
def test_an_operator_is_no_longer_than_its_peer_on_kopf(name):
    ours, kopfs = lines.ours_and_kopfs(name)
    assert 0 < ours <= kopfs


@pytest.mark.parametrize("name", lines.OPERATORS)
def test_an_operator_sets_no_timer(name):
    source = lines.example(name).read_text()
    assert [word for word in ("again_after", "resync", "sleep") if word in source] == []


def test_the_views_are_what_the_command_in_their_first_lines_prints(cluster):
    paths = list(ROOT.glob("examples/*/*_view.py"))
    assert paths
    for path in paths:
        comment, _, source = path.read_text().partition("\n\n")
        kind, *fields = comment.partition("kubeshard view")[2].replace("#", "").split()
        assert view_source(cluster.cluster, kind, fields).strip() == source.strip()
