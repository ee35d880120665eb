"""What one version cannot hold comes back, unless an edit has replaced it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeshard.webhook.round_trip import loss_between, restored

_KEYS = st.sampled_from(["name", "a", "b"])
_VALUES = st.recursive(
    st.sampled_from([0, 1, "x", None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner),
    max_leaves=8,
)
_OBJECTS = st.dictionaries(_KEYS, _VALUES)


@given(_OBJECTS, _OBJECTS)
def test_without_an_edit_the_original_comes_back_whatever_the_functions_do(original, returned):
    loss = loss_between(original, returned)
    assert (restored(returned, loss, returned) if loss else returned) == original


@pytest.mark.parametrize(
    ("original", "returned", "edited", "expected"),
    [
        ({"ms": 1500}, {"ms": 1000}, {"ms": 3000}, {"ms": 3000}),
        ({"ms": 1500, "a": 1}, {"ms": 1000, "a": 1}, {"ms": 1000}, {"ms": 1500}),
        ({"s": {"lost": 1, "a": 1}}, {"s": {"a": 1}}, {}, {"s": {"lost": 1}}),
        ({"optional": {"lost": 1, "a": 1}}, {"optional": {"a": 1}}, {}, {}),
        (
            {"l": [{"type": "lost", "a": 1}]},
            {"l": [{"type": "default", "a": 1}]},
            {"l": [{"type": "default", "a": 2}]},
            {"l": [{"type": "lost", "a": 2}]},
        ),
        ({"s": {"lost": 1}}, {}, {"s": {"a": 1}}, {"s": {"a": 1, "lost": 1}}),
        (
            {"l": [{"a": 1, "lost": 1}]},
            {"l": [{"a": 1}]},
            {"l": [{"a": 2}]},
            {"l": [{"a": 2, "lost": 1}]},
        ),
        ({"l": ["a", "b"]}, {"l": ["a"]}, {"l": ["c"]}, {"l": ["c", "b"]}),
        ({"l": ["a", "b"]}, {"l": ["a"]}, {}, {"l": ["b"]}),
        ({"l": ["a", "b"]}, {"l": ["a"]}, {"l": ["b"]}, {"l": ["b"]}),
    ],
)
def test_an_edit_changes_only_what_its_version_shows(original, returned, edited, expected):
    complete = {"s": {}, "l": []} | edited  # these two are left out when they are empty
    assert restored(edited, loss_between(original, returned), complete) == expected
