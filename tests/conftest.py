"""One API server for the whole run; a Redis, a namespace and processes of its own for each test."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from kubeshard.runtime.loading import crds_of
from kubeshard_cli.sandbox.sandbox import Sandbox
from tests.support.installation import Installation
from tests.support.objects import WIDGET_CRD, Namespace
from tests.support.proxy import Proxy
from tests.support.servers import audited_server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_ONLY_WITH = {
    "test_upstream.py": "upstream",
    "real_slurm": "real_slurm",
    "packaging": "packaging",
    "node": "node",
}


def pytest_addoption(parser):
    parser.addoption("--real-slurm", action="store_true", help="Also the tests that need root.")
    parser.addoption("--node", help="Given by `make test-node`, inside the node's namespaces.")
    parser.addoption("--packaging", action="store_true", help="Also the tests that install it.")
    parser.addoption("--upstream", type=Path, help="A folder with the originals' CRDs and samples.")


def pytest_ignore_collect(collection_path, config):
    option = _ONLY_WITH.get(collection_path.name)
    return True if option and not config.getoption(option) else None


@pytest.fixture(scope="session")
def kubeshard_cluster():
    """In place of the plugin's: it is audited, and has every bundled CRD."""
    with Sandbox() as sandbox:
        server = audited_server(sandbox, "main")
        server.install_crds(crds_of(None) + "---\n" + WIDGET_CRD)
        yield server


@pytest.fixture(scope="session")
def cluster(kubeshard_cluster):
    return kubeshard_cluster


@pytest.fixture
def sandbox():
    with Sandbox() as own:
        yield own


@pytest.fixture
def ns(cluster):
    with Namespace(cluster) as namespace:
        yield namespace


@pytest.fixture
def site(cluster):
    with Installation(cluster) as installation:
        yield installation


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster) as running:
        yield running


@pytest.fixture(scope="module")
def scheduling(cluster):
    """Both bundled controllers, left running for a module's tests."""
    with Installation(cluster) as installation:
        installation.start_all("podgroup,elasticquota", workers=2)
        yield installation
