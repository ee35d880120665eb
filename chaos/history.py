"""Every version of every object of both clusters, in one order, straight from their etcd."""

import contextlib
import json
import threading
import time
from base64 import b64decode, b64encode
from http.client import HTTPException
from typing import NamedTuple
from urllib.request import urlopen

FLAGS = ["--storage-media-type=application/json"]

_KINDS = {
    "Pod",
    "Node",
    "ConfigMap",
    "Widget",
    "PodGroup",
    "ElasticQuota",
    "KubeCluster",
    "FloatingIPPool",
    "NodeDNSRecordSet",
    "ClusterCachedResource",
    "CachedObject",
}


class Change(NamedTuple):
    at: float
    cluster: str
    obj: dict
    gone: bool


class History:
    def __init__(self, etcd_url, clusters_by_prefix):
        self.changes = []
        self._url = etcd_url
        self._clusters = clusters_by_prefix
        self._seen = 0
        everything = {"key": b64encode(b"/").decode(), "range_end": b64encode(b"0").decode()}
        stream = self._post("watch", {"create_request": everything | {"start_revision": 1}})
        threading.Thread(target=self._read, args=[stream], daemon=True).start()

    def revision(self):
        return int(json.load(self._post("kv/range", {"key": "AA=="}))["header"]["revision"])

    def has_reached(self, revision):
        return self._seen >= revision

    def compact(self):
        self._post("kv/compaction", {"revision": self._seen}).close()

    def _post(self, path, body):
        return urlopen(f"{self._url}/v3/{path}", json.dumps(body).encode())

    def _read(self, stream):
        latest = {}
        with stream, contextlib.suppress(OSError, HTTPException):  # etcd has been stopped
            for line in stream:
                for event in json.loads(line).get("result", {}).get("events", ()):
                    key, value = (b64decode(event["kv"].get(part, "")) for part in ("key", "value"))
                    cluster = self._clusters.get(key.decode().split("/")[1])
                    if event.get("type") == "DELETE":
                        if key in latest:
                            self.changes.append(Change(time.time(), cluster, latest.pop(key), True))
                    elif (
                        value.startswith(b"{") and (obj := json.loads(value)).get("kind") in _KINDS
                    ):
                        latest[key] = obj
                        self.changes.append(Change(time.time(), cluster, obj, False))
                    self._seen = int(event["kv"]["mod_revision"])
