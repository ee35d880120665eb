import pytest

from kubeshard.runtime.loading import crds_of
from kubeshard_cli.sandbox.sandbox import Sandbox
from tests.support.bystanders import TwoClusters
from tests.support.objects import WIDGET_CRD
from tests.support.servers import audited_server


@pytest.fixture(scope="package")
def other_cluster():
    with Sandbox() as sandbox:
        server = audited_server(sandbox, "other")
        server.install_crds(crds_of(None) + "---\n" + WIDGET_CRD)
        yield server


@pytest.fixture
def two(cluster, other_cluster):
    with TwoClusters(cluster, other_cluster) as installation:
        yield installation
