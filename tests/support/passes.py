"""Runs single passes in the test's own process, on the real API server and Redis.

It stands in for the watch only: before each pass, the named objects are read and cached.
"""

import json
from contextlib import contextmanager
from urllib.parse import urlencode

import msgspec

from kubeshard.key import Key, scoped
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard.reconcile.backend import RedisBackend
from kubeshard.reconcile.context import Context
from kubeshard.reconcile.current_pass import Dependencies, Pass
from kubeshard.settings import Settings
from kubeshard.store.cache.writer import CacheWriter
from kubeshard.store.connection import Store
from kubeshard.store.owners.cache import OwnerCache
from kubeshard.store.watches.leases import WatchLeases
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard.testing import FakeRecorder
from kubeshard_producer.translate import Translator


class OnePass:
    def __init__(self, server, redis_url, kubeconfig=None):
        self.server = server
        self.store = Store(redis_url, Settings.shard_count)
        self.cluster = find_clusters(str(kubeconfig or server.kubeconfig))[server.name]
        self.requests = []
        """The method and path of each request of the last pass, without discovery."""
        send = self.cluster.request

        def recording(method, path, *rest, **options):
            if path.count("/") > 3:
                self.requests.append((method, path.partition("?")[0]))
            return send(method, path, *rest, **options)

        self.cluster.request = recording

    @property
    def writes(self):
        return [each for each in self.requests if each[0] != "GET"]

    @contextmanager
    def __call__(self, controller, name):
        """Gives the context of a pass over the key `name`."""
        cluster, views = self.server.name, list(controller.views.values())
        self.store.command("FLUSHALL")
        self.store.check(unused=True)
        leases = WatchLeases(self.store)
        leases.want({scoped(cluster, str(v.source)): [scoped(cluster, v.name)] for v in views})
        tokens = leases.renew()
        for view in views:
            self._cache(view, tokens[scoped(cluster, str(view.source))], name)
        enqueue(self.store, [Key(cluster, controller.name, name)])
        queue = WorkQueue(self.store, [cluster], {controller.name: [v.name for v in views]})
        claims = queue.exchange(shards=range(Settings.shard_count), room=500).claims
        [claim] = [each for each in claims if each.key.name == name]
        self.recorder = FakeRecorder(100)
        backend = RedisBackend(self.store, OwnerCache(self.store, Settings()))
        shared = {cluster: self.cluster}, {controller.name: controller}, backend, self.recorder
        self.requests.clear()
        self.current = Pass(claim, Dependencies(*shared, Settings.pass_timeout))
        yield Context(self.current)

    def _cache(self, view, token, name):
        served = self.server.cluster.discovery.find(*view.source[:2])
        namespace, _, own_name = name.rpartition("/")
        query = {"fieldSelector": f"metadata.name={own_name}"} if view.written else {}
        query["labelSelector"] = view.source.selector
        page = self.server.call("GET", f"{served.collection(namespace)}?{urlencode(query)}")
        items = [msgspec.Raw(json.dumps(item).encode()) for item in page["items"]]
        writer = CacheWriter(self.store, self.server.name, [view], token)
        writer.open("uid")
        writer.begin_listing()
        if items:
            writer.ingest(Translator(self.server.name, [view]).items(items))
        writer.finish_listing(page["metadata"]["resourceVersion"])
