"""Two clusters behind proxies, Redis with replicas, a cloud, two producers and three workers."""

import json
import os
import sys

from chaos import history
from chaos.redis_cluster import Shards
from chaos.redis_pair import RedisPair
from kubeshard.runtime.loading import crds_of, installed_names
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import reserved_port
from tests.support.cloud import Cloud
from tests.support.objects import WIDGET_CRD
from tests.support.proxy import Proxy
from tests.support.servers import audited_server, grant

CLUSTERS = ("east", "west")
PROCESSES = ("producer-1", "producer-2", "worker-1", "worker-2", "worker-3")


class Rig(Sandbox):
    def __init__(self, without="", *, recording=True, on_cluster=False):
        super().__init__()
        self._without, self._recording, self._on_cluster = without, recording, on_cluster
        self.version = self.build = 0
        self.crashes = []
        """When a key that kills workers came and went, and how many it killed."""
        self.violations = []
        """What a fault has itself seen to go wrong, and when."""
        self.processes, self.ended = {}, []
        """The running children by name, and those that a fault has ended."""
        self.loads = {}
        """By cluster, what keeps its controllers busy."""

    def __enter__(self):
        super().__enter__()
        self.servers = {
            name: audited_server(self, name, permitted=False, flags=history.FLAGS)
            for name in CLUSTERS
        }
        if self._recording:
            prefixes = {server.folder.name: name for name, server in self.servers.items()}
            self.history = history.History(self.etcd.url, prefixes)
        self.proxies = {}
        (self.folder / "clusters").mkdir()
        (self.folder / "swapped").mkdir()
        for (name, server), other in zip(self.servers.items(), reversed(CLUSTERS), strict=True):
            grant(server, "cluster-admin")
            server.install_crds(f"{crds_of(None)}---{WIDGET_CRD}")
            self.proxies[name] = proxy = self.enter_context(Proxy(server))
            config = server.config(LIMITED, proxy.port)
            (self.folder / "clusters" / name).write_text(json.dumps(config))
            (self.folder / "swapped" / other).write_text(json.dumps(config))
        self.redis = Shards(self) if self._on_cluster else RedisPair(self)
        self.cloud = self.enter_context(Cloud())
        self.cloud.page_size = 200
        (orders := self.folder / "orders").mkdir()
        self.orders = orders
        self.variables = self.cloud.environment | {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "CHAOS_ORDERS": str(orders),
            "CHAOS_WITHOUT": self._without,
        }
        return self

    def launch(self, name, clusters="clusters"):
        self.variables["CHAOS_VERSION"] = str(self.version)
        self.variables["CHAOS_BUILD"] = str(self.build)
        port = reserved_port()
        self.processes[name] = child = self.kubeshard(
            name.partition("-")[0],
            controllers=(*installed_names(), "chaos.witness"),
            redis_url=self.redis.url,
            clusters_dir=self.folder / clusters,
            hub=CLUSTERS[0],
            publish="configmaps",
            slurm_init_image="none",
            log_level="debug" if self._recording else "info",
            http_host="127.0.0.1",
            http_port=port,
            # Shorter than the defaults only so that a run ends soon.
            watch_silence=6,
            # The deadline would refuse the late writes that a missing lease check lets through.
            pass_timeout=60 if self._without == "lease-check" else 10,
        )
        child.name, child.port = name, port

    def everyone(self):
        return [*self.ended, *self.processes.values()]
