import pytest

from kubeshard_cli.sandbox.sandbox import Sandbox
from tests.engine.writes.samples import CRDS
from tests.support.passes import OnePass


@pytest.fixture(scope="session")
def lone_redis(cluster):
    cluster.install_crds(CRDS)
    with Sandbox() as sandbox:
        yield sandbox.redis()


@pytest.fixture
def one_pass(cluster, lone_redis):
    return OnePass(cluster, lone_redis.url)
