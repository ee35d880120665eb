"""Fixtures for testing a controller on real servers. They need the `sandbox` extra.

pytest loads this wherever kubeshard is installed, so it imports nothing until a fixture is used.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from kubeshard_cli.sandbox.api_server import ApiServer
    from kubeshard_cli.sandbox.playground import Playground


@pytest.fixture(scope="session")
def kubeshard_cluster() -> Iterator["ApiServer"]:
    """One kube-apiserver and etcd for the whole run."""
    from kubeshard_cli.sandbox.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox.api_server()


@pytest.fixture
def kubeshard(kubeshard_cluster: "ApiServer") -> Iterator["Playground"]:
    """A namespace and a Redis for one test. `kubeshard.run("my_controller.py")` starts it."""
    from kubeshard_cli.sandbox.playground import Playground

    with Playground(kubeshard_cluster) as playground:
        yield playground
