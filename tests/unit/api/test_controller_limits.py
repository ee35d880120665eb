"""`Controller(concurrency=, timeout=)` refuses what cannot be meant."""

import math

import pytest

from kubeshard import Controller, Resource
from kubeshard.errors import SetupError


class Pod(Resource, api="v1"):
    pass


@pytest.mark.parametrize("value", [0, -1, 1.5, True, "4"])
def test_a_bad_concurrency_is_refused(value):
    with pytest.raises(SetupError, match=f"controller c: concurrency must be .* not {value!r}"):
        Controller("c", Pod, concurrency=value)


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, 86401, True, "30s"])
def test_a_bad_timeout_is_refused(value):
    with pytest.raises(SetupError, match=f"controller c: timeout must be .* not {value!r}"):
        Controller("c", Pod, timeout=value)
