"""A Redis, and kubeshard's real processes on it."""

import json
import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from kubeshard_cli.children import environment
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.installation import http as http
from kubeshard_cli.sandbox.playground import Playground
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.forking import ForkedChild
from tests.support.kubeclusters import INIT_IMAGES

WIDGETS = str(Path(__file__).with_name("widget_controller.py"))


def metric(child, name, /, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(http(child.port, "/metrics")[1])
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def logged(child, pattern):
    """The log records that match. Every line has to be JSON."""
    lines = child.output().rpartition("\n")[0].splitlines()
    return [record for record in map(json.loads, lines) if re.search(pattern, record["event"])]


def wait_for_log(child, pattern):
    return wait_for(lambda: logged(child, pattern), f"{pattern!r} in the log")[0]


class Installation(Playground):
    """The plugin's, with what only the engine's own tests need."""

    forks = True
    """Clear it in a test of how a process starts, or of how much memory it takes."""

    def kubeshard(self, *arguments, **settings):
        if not self.forks or "PYTHONPATH" in self.variables:
            return super().kubeshard(*arguments, **settings)
        log = self._subfolder(arguments[0]) / "output.log"
        child = ForkedChild(arguments, log=log, env=environment(**settings) | self.variables)
        self.callback(child.kill)
        return child

    def launch(self, role, controllers, **settings):
        return super().launch(role, controllers, **INIT_IMAGES | settings)

    def through(self, proxy):
        return self.write_kubeconfig(self.server.config(LIMITED, proxy.port))

    def wait_until_idle(self):
        wait_for(self.is_idle, "the queue to empty")

    def dump(self, *, history=True):
        """Everything that Redis holds, uncompressed."""
        self.client.config_set("rdbcompression", "no")
        found = (key for key in self.client.scan_iter() if history or b":history:" not in key)
        return b"".join(key + (self.client.dump(key) or b"") for key in found)
