"""A Redis, and kubeshard's real processes on it."""

import json
import re
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import urlopen
from uuid import uuid4

from prometheus_client.parser import text_string_to_metric_families

from kubeshard.settings import Settings
from kubeshard.store.queue import backlog
from kubeshard.store.scripts import PREFIX, Store
from kubeshard_cli.children import stop_all
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import free_port, wait_for
from tests.support.objects import Namespace, container

WIDGETS = str(Path(__file__).with_name("widget_controller.py"))


def http(port, path, request=None):
    """The status and body; status 0 while nothing listens."""
    try:
        with urlopen(request or f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except (URLError, ConnectionError):
        return 0, ""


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


class Installation(Sandbox):
    def __init__(self, server):
        super().__init__()
        self.server = server
        self.children = []

    def __enter__(self):
        super().__enter__()
        # A token of the developer's own must never reach a real cloud.
        self.variables = {"DIGITALOCEAN_ACCESS_TOKEN": "", "CLOUDFLARE_TOKEN": ""}
        self.redis_server = self.redis()
        self.client = self.redis_server.client
        self.store = Store(self.redis_server.url, Settings.shard_count)
        self.kubeconfig = self.write_kubeconfig(self.server.config(LIMITED))
        return self

    def __exit__(self, *error):
        for child in self.children:
            print(child.output())  # pytest shows it if the test has failed
        return super().__exit__(*error)

    def write_kubeconfig(self, *configs):
        paths = [self.folder / uuid4().hex for _ in configs]
        for path, config in zip(paths, configs, strict=True):
            path.write_text(json.dumps(config))
        return ":".join(map(str, paths))

    def through(self, proxy):
        return self.write_kubeconfig(self.server.config(LIMITED, proxy.port))

    def launch(self, role, controllers, *, ready=True, **settings):
        defaults = {
            "kubeconfig": self.kubeconfig,
            "redis_url": self.redis_server.url,
            "http_host": "127.0.0.1",
            "http_port": free_port(),
        }
        child = self.kubeshard(role, controllers=controllers, **defaults | settings)
        child.port = defaults["http_port"]
        self.children.append(child)
        if ready:
            self.wait_until_ready(child)
        return child

    def stop(self, *children):
        stop_all(children)

    def wait_until_ready(self, child):
        wait_for(lambda: not child.running or http(child.port, "/readyz")[0] == 200, "readiness")
        assert child.running, child.output()

    def start_all(self, controllers, workers=1, **settings):
        roles = ["producer", *["worker"] * workers]
        children = [self.launch(role, controllers, ready=False, **settings) for role in roles]
        for child in children:
            self.wait_until_ready(child)
        return children

    def wait_until_idle(self):
        def idle():
            waiting = self.client.keys(f"{PREFIX}expected:*") or backlog(self.store).total()
            return not (waiting or self.client.exists(f"{PREFIX}leases"))

        wait_for(idle, "the queue to empty")

    def catch_up(self, *, quotas=True):
        """Returns when the scheduling controllers have dealt with every change made so far."""
        with Namespace(self.server) as marker:
            marker.group("marker", 1)
            marker.pod("marker", "marker", "Running")
            marker.expect_group("marker", "Running", running=1)
            if quotas:
                marker.create("elasticquotas", "marker", spec={"min": {"cpu": 1}})
                marker.pod("sized", phase="Running", containers=[container(cpu="1")])
                marker.expect_used("marker", {"cpu": "1"})
            self.wait_until_idle()

    def dump(self):
        """Everything that Redis holds, uncompressed."""
        self.client.config_set("rdbcompression", "no")
        return b"".join(key + (self.client.dump(key) or b"") for key in self.client.scan_iter())
