"""A cluster of its own, on which the real kube-controller-manager makes the chains."""

import pytest

from kubeshard.runtime.loading import crds_of
from kubeshard_cli.sandbox.sandbox import Sandbox
from tests.controllers.owners.chains import Chains, crd
from tests.support.objects import WIDGET_CRD
from tests.support.servers import audited_server


@pytest.fixture(scope="package")
def cluster():
    with Sandbox() as sandbox:
        server = audited_server(sandbox, "main")
        custom = [
            crd("Gadget", scalable=True),
            crd("Fleet", scalable=True, scope="Cluster"),
            crd("StatefulSet"),
        ]
        server.install_crds("\n---\n".join([crds_of(None), WIDGET_CRD, *custom]))
        controllers = ("deployment", "replicaset", "statefulset", "job", "cronjob")
        sandbox.controller_manager(server, *controllers)
        yield server


@pytest.fixture
def ns(cluster):
    with Chains(cluster) as namespace:
        yield namespace
