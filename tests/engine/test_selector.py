"""The selector implementation against what the real API server accepts and selects."""

import itertools
from urllib.parse import urlencode

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kubeshard import ApiError, LabelSelector, Selector
from tests.support.objects import Namespace, container

KEYS = ["a", "in", "example.com/n"]
VALUES = ["", "x", "notin", "7", "010"]
LABEL_SETS = [
    {key: value for key, value in zip(KEYS, values, strict=True) if value is not None}
    for values in itertools.product([None, *VALUES], [None, "x"], [None, "", "7"])
]
keys = st.sampled_from([*KEYS * 6, "-a", "A.b/c", "a/b/c", "/a", "k" * 63, "k" * 64, "é"])
values = st.sampled_from([*VALUES * 6, "-1", "x_", "v" * 64, "9" * 19])
gaps = st.sampled_from(["", "", " ", "\t\n"])
terms = st.one_of(
    st.tuples(keys, st.sampled_from(["=", "==", "!=", "<", ">"]), values),
    st.tuples(keys, st.sampled_from([" in", " notin"]), st.lists(values, max_size=2).map(
        lambda chosen: f"({' , '.join(chosen)})"
    )),
    st.tuples(st.sampled_from(["", "!"]), keys),
)  # fmt: skip
well_formed = st.lists(st.builds(str.join, gaps, terms), max_size=3).map(",".join)
pieces = st.sampled_from([*KEYS, *VALUES, " ", ",", "=", "!", "(", ")", ">", " in ", " notin "])
structured = st.fixed_dictionaries(
    {
        "matchLabels": st.dictionaries(keys, values, max_size=1),
        "matchExpressions": st.lists(
            st.fixed_dictionaries(
                {
                    "key": keys,
                    "operator": st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt"]),
                    "values": st.lists(values, max_size=2),
                }
            ),
            min_size=1,
            max_size=2,
        ),
    }
)


@pytest.fixture(scope="module")
def labelled(cluster):
    with Namespace(cluster) as ns:
        for index, labels in enumerate(LABEL_SETS):
            ns.create("configmaps", f"c{index:02}", {"labels": labels})
        yield ns


def by_the_server(ns, text):
    try:
        path = f"{ns.path('configmaps')}?{urlencode({'labelSelector': text})}"
        return [item["metadata"].get("labels", {}) for item in ns.server.call("GET", path)["items"]]
    except ApiError as error:
        assert error.code == 400
        return None


def parsed(selector):
    try:
        return Selector.parse(selector)
    except ValueError:
        return None


@settings(max_examples=600)
@given(well_formed | st.lists(pieces, max_size=7).map("".join))
@example("a,")
@example(",a")
@example("a in ()")
@example("a in (,x)")
@example("ain(x)")
@example("!a=x")
def test_a_written_selector_selects_what_the_server_does(labelled, text):
    ours, theirs = parsed(text), by_the_server(labelled, text)
    assert (ours and list(filter(ours.matches, LABEL_SETS))) == theirs
    if ours:
        assert by_the_server(labelled, str(ours)) == theirs


@settings(max_examples=300)
@given(structured, st.sampled_from(LABEL_SETS))
def test_a_structured_selector_selects_what_the_server_does(labelled, selector, labels):
    # The server admits a ReplicaSet only if its selector is valid and selects its own template.
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container()]}}
    body = {"metadata": {"name": "r"}, "spec": {"selector": selector, "template": template}}
    try:
        path = f"/apis/apps/v1/namespaces/{labelled.name}/replicasets?dryRun=All"
        theirs = bool(labelled.server.call("POST", path, body))
    except ApiError as error:
        theirs = None if "spec.selector" in str(error) else False
    ours = parsed(msgspec.convert(selector, LabelSelector))
    assert (ours and ours.matches(labels)) == theirs
    if ours:
        assert by_the_server(labelled, str(ours)) == list(filter(ours.matches, LABEL_SETS))
