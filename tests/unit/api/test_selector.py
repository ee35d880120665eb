"""How a selector is written out, and how long it may be."""

import msgspec
import pytest

from kubeshard import LabelSelector, Selector


def test_spellings_of_one_selector_are_written_alike():
    assert {str(Selector.parse(each)) for each in ("b, a == x", "a in (x,x),b")} == {"a=x,b"}


def test_a_selector_past_the_limit_is_refused_in_either_form():
    def both_forms(count):
        names = [f"pool-edge-{number:040}" for number in range(count)]
        expression = {"key": "host", "operator": "In", "values": names}
        structured = msgspec.convert({"matchExpressions": [expression]}, LabelSelector)
        return f"host in ({','.join(names)})", structured

    for selector in both_forms(600):
        assert Selector.parse(selector).matches({"host": f"pool-edge-{7:040}"})
    for selector in both_forms(700):
        with pytest.raises(ValueError, match="longer than the limit of 32,768 characters"):
            Selector.parse(selector)


def test_the_limit_also_counts_the_text_that_is_sent():
    tight = ",".join(f"k{number:04} in(a,b)" for number in range(2300))
    assert len(tight) < 32_768
    with pytest.raises(ValueError, match="longer than the limit"):
        Selector.parse(tight)
