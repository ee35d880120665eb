"""An installation whose accounts have only the roles that `kubeshard rbac` prints."""

from pathlib import Path

import pytest
import yaml

from kubeshard.manifests.rbac import rbac_manifests
from kubeshard.runtime.loading import load_controllers
from tests.support.installation import Installation
from tests.support.objects import Namespace
from tests.support.servers import Audit

CONTROLLERS = f"{Path(__file__).with_name('tenant_controller.py')}"


class Team(Installation):
    def __enter__(self):
        super().__enter__()
        self.a, self.b, self.other = (self.enter_context(Namespace(self.server)) for _ in "abc")
        self.audit = Audit(self.server)
        return self

    def grant(self, controllers, *served):
        self.controllers = controllers
        names = [each.name for each in served]
        loaded = load_controllers(controllers.split(","))
        self.roles = list(rbac_manifests(loaded, names, accounts_in=self.namespace))
        self.server.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(self.roles))
        self.configs = {}
        for role in ("producer", "worker"):
            config = self.server.config()
            token = self.server.kubectl(
                "create", "token", f"kubeshard-{role}", "-n", self.namespace
            )
            config["users"][0]["user"] = {"token": token.strip()}
            self.configs[role] = self.write_kubeconfig(config)

    def serve(self, role, *served):
        names = ",".join(each.name for each in served)
        return self.launch(role, self.controllers, kubeconfig=self.configs[role], namespaces=names)

    def requests(self):
        verbs = ("get", "list", "watch", "create", "update", "patch", "delete")
        ours = f"system:serviceaccount:{self.namespace}:"
        return [e for e in self.audit.requests(*verbs) if e["user"]["username"].startswith(ours)]


@pytest.fixture(scope="module")
def team(cluster):
    """It serves the namespaces `a` and `b`, and not `other`."""
    with Team(cluster) as site:
        site.grant(f"{CONTROLLERS},workloads", site.a, site.b)
        site.producer = site.serve("producer", site.a, site.b)
        site.worker = site.serve("worker", site.b, site.a)
        yield site
