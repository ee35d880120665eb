"""An installation over two clusters, in which other people's objects must still be reconciled."""

from pathlib import Path
from uuid import uuid4

from kubeshard_cli.sandbox.api_server import LIMITED
from tests.support.installation import Installation
from tests.support.memory import CAP_MB, assert_within
from tests.support.objects import Namespace

FRAGILE = str(Path(__file__).with_name("fragile_controller.py"))


class TwoClusters(Installation):
    forks = False

    def __init__(self, server, other):
        super().__init__(server)
        self.servers = server, other

    def __enter__(self):
        super().__enter__()
        self.kubeconfig = self.write_kubeconfig(*(each.config(LIMITED) for each in self.servers))
        self.bystanders = [self.enter_context(Namespace(each)) for each in self.servers]
        return self

    def launch(self, role, controllers, **settings):
        contexts = ",".join(each.name for each in self.servers)
        return super().launch(role, controllers, contexts=contexts, **settings)

    def expect_others_to_carry_on(self, megabytes=CAP_MB):
        """A new Widget in another namespace and one in another cluster get their status."""
        name = f"w{uuid4().hex[:8]}"
        for namespace in self.bystanders:
            namespace.widget(name, value=1)
        for namespace in self.bystanders:
            namespace.expect_widget(name, value=1)
        assert_within([each for each in self.children if each.running], megabytes)
