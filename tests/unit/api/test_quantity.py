import functools
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeshard import Quantity

SUFFIXES = ["n", "u", "m", "", "k", "M", "G", "Ki", "Mi", "Gi", "e3", "E-3", "e+2"]
texts = st.builds(
    "{}{}{}".format,
    st.integers(0, 5000),
    st.sampled_from(["", ".", ".5", ".25", ".001"]),
    st.sampled_from(SUFFIXES),
)


def total(terms):
    return functools.reduce(operator.add, map(Quantity.parse, terms), Quantity())


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("250m 1", "1250m"),
        ("1500m 500m", "2"),
        ("600 400", "1k"),
        ("1G 500M", "1500M"),
        ("1Gi 512Mi", "1536Mi"),
        ("768Mi 256Mi", "1Gi"),
        ("12e6 3e6", "15e6"),
        ("1Gi 1G", "2073741824"),
        ("1Gi 0", "1Gi"),
        ("0Gi 0e3 0m", "0"),
        ("0.5Ki", "512"),
        ("1.5Ki", "1536"),
        ("1.0001Ki", "1024102400u"),
        ("0.1 0.2", "300m"),
        (".5 +5. -0.25", "5250m"),
        ("0.1n", "1n"),
        ("1e-12", "1e-9"),
        ("15e2", "1500"),
        ("1E", "1E"),
        ("1E3", "1e3"),
        ("1000E 1000E", "2000E"),
        ("8Ei 8Ei", "16Ei"),
        ("9007199254740993 1m", "9007199254740993001m"),
    ],
)
def test_totals_are_exact_and_canonical(terms, expected):
    assert str(total(terms.split())) == expected


def test_quantities_compare_by_value():
    assert Quantity.parse("1Gi") == Quantity.parse(1073741824)
    assert Quantity.parse("999m") < Quantity.parse("1") < Quantity.parse("1Ki")


@pytest.mark.parametrize(
    "text", ["", ".", "1 Gi", "1K", "1mi", "1e1.5", "1\n", "\u0661", "1e999999999", "9" * 5000]
)
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match=r"quantity|exponent"):
        Quantity.parse(text)


@given(st.lists(texts, max_size=6), st.randoms())
def test_a_total_reads_the_same_in_any_order(terms, random):
    assert str(total(terms)) == str(total(random.sample(terms, len(terms))))
    assert Quantity.parse(str(total(terms))) == total(terms)


@pytest.mark.parametrize("value", ["1Gi", 2])
def test_the_constructor_refuses_a_value_and_points_to_parse(value):
    with pytest.raises(TypeError, match=rf"Quantity\.parse\({value!r}\)"):
        Quantity(value)
