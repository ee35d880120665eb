import pytest

from tests.node.node import NETWORKS, Node
from tests.node.release import Release


@pytest.fixture(scope="session")
def node(request):
    if not (family := request.config.getoption("node")):
        pytest.exit("these tests run only through make test-node")
    with Node(NETWORKS[family]) as running:
        yield running


@pytest.fixture(scope="session")
def cluster(node):
    """In place of the API server without a node, so that `ns` is a namespace of this one."""
    return node.server


@pytest.fixture(scope="module")
def release(cluster):
    """The module's tests install it."""
    with Release(cluster) as own:
        yield own


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Adds the state of the cluster to a failure's report."""
    report = yield
    if report.failed and report.when != "teardown" and (node := item.funcargs.get("node")):
        report.sections.append(("the node", node.describe()))
    return report
