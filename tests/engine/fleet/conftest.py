import json
from uuid import uuid4

import pytest

from kubeshard.runtime.loading import crds_of
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.sandbox import Sandbox
from tests.support.hub import COPIES, PUBLICATIONS, Publication
from tests.support.installation import Installation
from tests.support.objects import WIDGET_CRD, Namespace
from tests.support.servers import audited_server

PUBLISH = (
    "configmaps,deployments.apps,widgets.test.kubeshard.dev,gone.example.com,limitranges,bindings"
)


@pytest.fixture(scope="module")
def servers():
    """A hub and two sources. Only the first source has Widgets."""
    with Sandbox() as sandbox:
        three = [audited_server(sandbox, name) for name in ("hub", "east", "west")]
        for server in three:
            widgets = f"---{WIDGET_CRD}" if server.name == "east" else ""
            server.install_crds(crds_of(["replication", "podgroup"]) + widgets)
        yield three


class Fleet(Installation):
    """Serves a folder that starts with all three clusters."""

    def __init__(self, servers):
        super().__init__(servers[0])
        self.servers = self.hub, self.east, self.west = servers

    def __enter__(self):
        super().__enter__()
        (self.folder / "clusters").mkdir()
        for server in self.servers:
            self.file(server.name).write_text(json.dumps(server.config(LIMITED)))
        name = f"test-{uuid4().hex[:8]}"
        self.callback(self._clear)
        self.at_hub, self.at_east, self.at_west = (
            self.enter_context(Namespace(server, name)) for server in self.servers
        )
        return self

    def file(self, name):
        return self.folder / "clusters" / f"{name}.yaml"

    def launch(self, role, controllers, **settings):
        given = {"clusters_dir": self.folder / "clusters", "hub": "hub", "publish": PUBLISH}
        return super().launch(role, controllers, **given | settings)

    def publish(self, server, resource="configmaps", name=None, **spec):
        spec.setdefault("labelSelector", {"matchLabels": {"test": self.at_hub.name}})
        return Publication(server, name or f"p{uuid4().hex[:8]}", resource, **spec)

    def labelled(self, **labels):
        return {"labels": {"test": self.at_hub.name, **labels}}

    def _clear(self):
        for server in self.servers:
            for item in server.call("GET", PUBLICATIONS)["items"]:
                path = f"{PUBLICATIONS}/{item['metadata']['name']}"
                server.call("PATCH", path, {"metadata": {"finalizers": None}})
            server.call("DELETE", PUBLICATIONS)
        for namespace in {
            c["metadata"]["namespace"]
            for c in self.hub.call("GET", f"{COPIES}/cachedobjects")["items"]
        }:
            self.hub.call("DELETE", f"{COPIES}/namespaces/{namespace}/cachedobjects")


@pytest.fixture
def fleet(servers):
    with Fleet(servers) as installation:
        yield installation
