"""The objects that the benchmarks run on, and a watch that sees statuses arrive."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import msgspec

from kubeshard.kube.cluster import JSON
from kubeshard.runtime.loading import crds_of

LABEL = "scheduling.x-k8s.io/pod-group"
SCHEDULING = "/apis/scheduling.x-k8s.io/v1alpha1"


def in_parallel(function, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def pod(name, group, variant=0):
    """About 2.5 kB once the server has added its defaults, status and managed fields."""
    labels = {"app": "trainer", "tier": "batch", LABEL: group}
    container = {
        "name": "main",
        "image": "example.com/trainer:1.4.2",
        "args": ["--epochs=90", "--batch-size=256"],
        "env": [{"name": f"SETTING_{i}", "value": f"value-{i}"} for i in range(6)],
        "resources": {"requests": {"cpu": f"{100 + variant}m", "memory": "128Mi"}},
    }
    return {"metadata": {"name": name, "labels": labels}, "spec": {"containers": [container]}}


def _status_path(plural, item):
    where = "{namespace}/{plural}/{name}".format(**item["metadata"], plural=plural)
    return f"{SCHEDULING}/namespaces/{where}/status"


class World:
    def __init__(self, sandbox, name="sandbox", controllers=None):
        self.sandbox = sandbox
        self.server = sandbox.api_server(name)
        self.server.install_crds(crds_of(controllers))
        self.call = self.server.call
        self.next_redis = None

    def add_namespace(self, name):
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    def add_pod(self, namespace, body, phase=None):
        self.call("POST", f"/api/v1/namespaces/{namespace}/pods", body)
        if phase:
            self.server.set_pod_phase(namespace, body["metadata"]["name"], phase)

    def add_deployment(self, namespace, name, replicas):
        """With its ReplicaSet. Returns the owner references for its pods."""
        selector = {"matchLabels": {"app": "trainer"}}
        spec = {"replicas": replicas, "selector": selector, "template": pod(name, name)}
        owners = []
        for kind in ("Deployment", "ReplicaSet"):
            body = {"metadata": {"name": name, "ownerReferences": owners}, "spec": spec}
            made = self.call("POST", f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s", body)
            owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": True}
            owners = [owner | {"uid": made["metadata"]["uid"]}]
        return owners

    def add(self, kind, namespace, name, spec):
        body = {
            "apiVersion": SCHEDULING.removeprefix("/apis/"),
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        }
        self.call("POST", f"{SCHEDULING}/namespaces/{namespace}/{kind.lower()}s", body)

    def add_groups(self, namespace, numbers, size, phase="Running"):
        in_parallel(
            lambda n: self.add("PodGroup", namespace, f"g{n}", {"minMember": size}), numbers
        )
        in_parallel(
            lambda job: self.add_pod(
                namespace, pod(f"g{job[0]}-{job[1]}", f"g{job[0]}", job[0] % 50), phase
            ),
            [(number, index) for number in numbers for index in range(size)],
        )

    def clear_statuses(self, plural):
        """Returns the objects."""

        def clear(item):
            self.call("PATCH", _status_path(plural, item), {"status": None})

        items = self.call("GET", f"{SCHEDULING}/{plural}")["items"]
        in_parallel(clear, items)
        return items

    def requests_alone(self, selector="", plural="", status=None):
        """The seconds that a client that is already running takes to list the pods and, with
        `plural`, to write each of those objects' status. Any controller must ask that much.
        """

        def write(item):
            self.call("PATCH", _status_path(plural, item), {"status": status})

        items = self.clear_statuses(plural) if plural else []
        started = time.perf_counter()
        for _ in self.server.cluster.pages("/api/v1/pods", {"labelSelector": selector}):
            pass
        in_parallel(write, items, 16)
        return time.perf_counter() - started

    @contextmanager
    def watching(self, collection):
        version = self.call("GET", f"{collection}?limit=1")["metadata"]["resourceVersion"]
        with closing(Observer(self.server.cluster, collection, version)) as observer:
            yield observer


class _Name(msgspec.Struct, rename="camel"):
    name: str
    namespace: str
    resource_version: str


class _Object(msgspec.Struct):
    metadata: _Name
    status: dict = {}


class _Event(msgspec.Struct):
    object: _Object


class Observer:
    def __init__(self, cluster, collection, version):
        self._cluster = cluster
        self._collection = collection
        self._version = version
        self._decode = msgspec.json.Decoder(_Event).decode_lines
        self.first_seen_at = None
        self._open()

    def close(self):
        self._stream.close()

    def _open(self):
        path = f"{self._collection}?watch=true&resourceVersion={self._version}"
        self._stream = self._cluster.stream(path, accept=JSON, timeout=60)

    def _read(self):
        while not (lines := self._stream.read_lines(120)):  # a busy server drops slow watchers
            self.close()
            self._open()
        [last] = self._decode(lines.rpartition(b"\n")[2])
        self._version = last.object.metadata.resource_version
        return lines

    def count(self, events):
        """The time at which that many events have arrived."""
        while events > 0:
            lines = self._read()
            events -= lines.count(b"\n") + 1
            if events > 50:
                time.sleep(0.01)
        return time.perf_counter()

    def until(self, count, is_right):
        """The time at which `count` objects have a status for which `is_right` holds."""
        right = set()
        self.first_seen_at = None
        while len(right) < count:
            lines = self._read()
            self.first_seen_at = self.first_seen_at or time.perf_counter()
            for event in self._decode(lines):
                name = event.object.metadata.namespace, event.object.metadata.name
                (right.add if is_right(event.object.status) else right.discard)(name)
            if count - len(right) > 50:
                time.sleep(0.01)  # it shares the cores with what it measures
        return time.perf_counter()
