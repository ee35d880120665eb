import pytest

pytest.register_assert_rewrite("tests.support.objects", "tests.support.kubeclusters")
