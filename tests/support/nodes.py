"""Nodes, and the resources that follow them, kept apart for each test by a label."""

import itertools
import time

from kubeshard.nodematch import RESERVED_IP
from tests.support.objects import Namespace, becomes
from tests.support.vendors import zone_id

_droplets = itertools.count(1000)
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def ready(status="True"):
    return {"conditions": [{"type": "Ready", "status": status}]}


def next_second():
    """The API server gives an object's age in whole seconds."""
    time.sleep(1 - time.time() % 1)


class Nodes(Namespace):
    """Nodes are called by a short name here, and `namespace-name` in the cluster."""

    def __init__(self, server, cloud=None):
        super().__init__(server)
        self.cloud = cloud
        self.droplets = {}
        self.selector = f"test={self.name}"
        self.zone = f"{self.name}.example"
        if cloud:
            cloud.zones[self.zone] = {}

    def __exit__(self, *_):
        super().__exit__()
        for name in self.droplets:
            if self.exists(name):
                self.edit(name, metadata={"finalizers": None})
            if self.exists(name):
                self.remove(name)

    def full(self, name):
        return f"{self.name}-{name}"

    def add(self, *names, labels=None, metadata=None, spec=None, status=None):
        for name in names:
            self.droplets[name] = droplet = next(_droplets)
            addresses = [
                {"type": "ExternalIP", "address": self.address(name)},
                {"type": "ExternalIP", "address": "2001:db8::1"},
                {"type": "InternalIP", "address": self.address(name, 172)},
            ]
            node = {
                "metadata": {
                    "name": self.full(name),
                    "labels": {"test": self.name, **(labels or {})},
                }
                | (metadata or {}),
                "spec": {"providerID": f"digitalocean://{droplet}", **(spec or {})},
                "status": {**ready(), "addresses": addresses, **(status or {})},
            }
            self.server.call("POST", "/api/v1/nodes", node)

    def address(self, name, network=100):
        return f"{network}.64.{self.droplets[name] >> 8}.{self.droplets[name] & 255}"

    def edit(self, name, **fields):
        path = f"/api/v1/nodes/{self.full(name)}{'/status' if 'status' in fields else ''}"
        self.server.call("PATCH", path, fields)

    def remove(self, name):
        self.server.call("DELETE", f"/api/v1/nodes/{self.full(name)}")

    def exists(self, name):
        return self.server.cluster.read("v1", "Node", self.full(name)) is not None

    def metadata(self, name):
        return self.server.call("GET", f"/api/v1/nodes/{self.full(name)}")["metadata"]

    def annotation(self, name):
        return self.metadata(name).get("annotations", {}).get(RESERVED_IP)

    def run_pod(self, name, node, labels=None, **metadata):
        self.pod(name, metadata={"labels": labels or {}, **metadata}, nodeName=self.full(node))
        self.set_status("pods", name, phase="Running", **ready())

    def pool(self, ips=(), name="pool", match=None, dns=True, metadata=None, **spec):
        target = {"dnsRecordSet": {"zone": self.zone, "recordName": name}} if dns else {}
        match = {"nodeLabel": self.selector, **(match or {})}
        given = {"provider": "digitalocean", "region": "nyc3", "ips": list(ips), "match": match}
        self.create("floatingippools", name, metadata, spec=given | target | spec)

    def record_set(self, name="set", match=None, target=None, metadata=None, **spec):
        match, target = {"nodeLabel": self.selector, **(match or {})}, target or {}
        at_cloudflare = target.get("provider", spec.get("provider")) == "cloudflare"
        zone = zone_id(self.zone) if at_cloudflare else self.zone
        given = {"match": match, "dnsRecordSet": {"zone": zone, "recordName": name} | target}
        self.create("nodednsrecordsets", name, metadata, spec=given | spec)

    def expect_error(self, plural, name, text):
        """Waits until `status.error` has that text in it, and returns all of it."""

        def error():
            return self.status(plural, name).get("error", "")

        becomes(lambda: text if text in error() else error(), text)
        return error()

    def expect_active(self, name="set"):
        becomes(lambda: self.status("nodednsrecordsets", name), {"state": "active"})

    def pool_status(self, name="pool"):
        return self.status("floatingippools", name)

    def expect_states(self, expected, name="pool"):
        """By IP: its state, followed by its node if that is enabled."""

        def states():
            return {
                ip: f"{each['state']} {each.get('nodeName', '').replace(self.full(''), '')}".strip()
                for ip, each in self.pool_status(name).get("ips", {}).items()
            }

        becomes(states, expected)

    def expect_records(self, name, addresses):
        becomes(lambda: self.cloud.records(self.zone, name), sorted(addresses))

    def expect_published(self, *nodes, name="set"):
        self.expect_records(name, map(self.address, nodes))
