"""The tests in this folder run without an API server or a Redis, which keeps them quick."""

import pytest

# Every fixture that starts a server is one of these, or depends on one.
_SERVER_FIXTURES = {"kubeshard_cluster", "sandbox"}


def pytest_runtest_setup(item):
    if _SERVER_FIXTURES.intersection(item.fixturenames):
        pytest.fail(
            f"{item.name} asks for a server, so it belongs outside tests/unit",
            pytrace=False,
        )
