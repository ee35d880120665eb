"""A node matcher's criteria."""

import pytest

from kubeshard import SetupError
from kubeshard.nodematch import Match, NodeMatcher, Toleration, validate_match


def test_criteria_are_validated_and_compared_as_written():
    with pytest.raises(ValueError, match=r"^parsing node selector: "):
        validate_match(Match(node_label="!", pod_label="!"))
    validate_match(Match(pod_namespace="Not Checked"))
    with pytest.raises(SetupError, match="node matcher m: parsing pod selector"):
        NodeMatcher("m", Match(pod_label="a=b c"), print)
    tolerations = [Toleration(key="a"), Toleration(key="b")]
    matcher = NodeMatcher("m", Match(node_label="a=b", tolerations=tolerations), print)
    assert matcher.is_criteria_equal(Match(node_label="a=b", tolerations=tuple(tolerations)))
    assert not matcher.is_criteria_equal(Match(node_label="a==b", tolerations=tuple(tolerations)))
    tolerations.reverse()
    assert not matcher.is_criteria_equal(Match(node_label="a=b", tolerations=tolerations))
    matcher.set_criteria(None)
    assert not matcher.is_criteria_equal(Match())
