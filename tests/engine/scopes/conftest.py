from contextlib import closing

import pytest

from tests.engine.scopes.rig import Rig


@pytest.fixture
def rig(ns, sandbox):
    with closing(Rig(ns, sandbox.redis(prepared=False).url)) as made:
        yield made
