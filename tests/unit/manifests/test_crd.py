"""CRDs that are generated from a view."""

import pytest

from kubeshard import Fields, Resource, SetupError
from kubeshard.manifests.crd import crd_for


class Part(Fields):
    size: int | str = 0


def test_a_type_that_no_crd_can_describe_is_named():
    class Odd(Resource, api="example.com/v1"):
        spec: Part | str

    with pytest.raises(SetupError, match=r"the type of Odd\.spec"):
        crd_for(Odd)
