"""An error's summary has its type and the author's line, and nothing of its message."""

import json

import pytest

from kubeshard.error_summary import summarize
from kubeshard.errors import ApiError


def parse():
    json.loads("hunter2")


def refuse():
    raise ApiError("hunter2 is not a valid label", 422, "Invalid")


@pytest.mark.parametrize(
    ("function", "what"), [(parse, "JSONDecodeError"), (refuse, "ApiError 422 Invalid")]
)
def test_the_summary_names_the_last_line_outside_the_standard_library(function, what):
    with pytest.raises((ValueError, ApiError)) as caught:
        function()
    line = function.__code__.co_firstlineno + 1
    assert summarize(caught.value) == f"{what} at test_error_summary.py:{line}"
