import pytest

from kubeshard.manifests.crd import crd_text
from tests.engine.authoring.database import Database


@pytest.fixture(scope="module")
def database_crd(cluster):
    cluster.install_crds(crd_text(Database))
    yield
    cluster.kubectl("delete", "crd", "databases.authoring.example.com")
