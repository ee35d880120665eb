import pytest

from tests.support.cloud import Cloud
from tests.support.installation import Installation
from tests.support.nodes import Nodes

BOTH = "floatingippool,nodednsrecordset"


@pytest.fixture
def cloud():
    with Cloud() as running:
        yield running


@pytest.fixture
def nodes(cluster, cloud):
    with Nodes(cluster, cloud) as own:
        yield own


@pytest.fixture
def start(site, cloud):
    site.variables = cloud.environment
    return lambda **settings: site.start_all(BOTH, **settings)


@pytest.fixture(scope="module")
def running(cluster):
    """Both controllers and a cloud, for a module's tests."""
    with Cloud() as cloud, Installation(cluster) as site:
        site.cloud, site.variables = cloud, cloud.environment
        site.start_all(BOTH, workers=2)
        yield site


@pytest.fixture
def world(cluster, running):
    running.cloud.action_ends = "completed"
    with Nodes(cluster, running.cloud) as own:
        yield own
