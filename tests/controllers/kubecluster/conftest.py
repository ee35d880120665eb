import pytest

from tests.support.installation import Installation


@pytest.fixture(scope="module")
def operator(cluster):
    with Installation(cluster) as installation:
        installation.start_all("kubecluster", workers=2)
        yield installation
