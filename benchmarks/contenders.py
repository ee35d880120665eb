"""Starts each contender, and measures the processes that it consists of."""

import compileall
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil

from kubeshard.store.timing import LEASE
from kubeshard_cli.sandbox.waiting import reserved_port
from tests.support.installation import metric
from tests.support.kubeclusters import INIT_IMAGES
from tests.support.servers import ROOT

SLOW_LOG = ["--slowlog-log-slower-than", "1000", "--slowlog-max-len", "4096"]


class Running:
    def __init__(self, children, started_at):
        self.children = children
        self.started_at = started_at
        self._processes = [psutil.Process(child.process.pid) for child in children]

    def megabytes(self):
        return sum(self.megabytes_each())

    def megabytes_each(self):
        return [process.memory_info().rss / 1e6 for process in self._processes]

    def cpu_seconds(self):
        # Each process's own CPU clock: /proc counts in steps of 10 ms.
        return sum(time.clock_gettime((~process.pid << 3) | 2) for process in self._processes)

    def longest_command(self):
        """In milliseconds, if above one."""
        slowest = max(
            self.redis.client.slowlog_get(4096), key=lambda e: e["duration"], default=None
        )
        return slowest["duration"] / 1000 if slowest else 1

    def metric(self, name):
        return sum(metric(child, name) for child in self.children if child.port)

    def wait_until_idle(self):
        busy = True
        while busy:
            before = self.cpu_seconds()
            time.sleep(0.25)
            busy = self.cpu_seconds() - before > 0.0125


@contextmanager
def _running(start):
    started_at = time.perf_counter()
    children = start()
    try:
        yield Running(children, started_at)
        assert all(child.running for child in children), [child.output() for child in children]
    finally:
        for child in children:
            child.kill()


def servers(world):
    """The API server and etcd, for their CPU time."""
    return Running([world.server.child, world.sandbox.etcd.child], 0)


@cache
def _compile():
    """pip does this when it installs a package, as it has for kopf. A checkout may lack it."""
    for package in ("shared", "producer", "workers", "cli"):
        compileall.compile_dir(ROOT / package, quiet=1)


def _aged_redis(world):
    """The next one is started at once, so that it ages while this one is in use."""

    def start():
        return world.sandbox.redis(SLOW_LOG, prepared=False), time.monotonic() + LEASE + 1

    (redis, usable_at), world.next_redis = world.next_redis or start(), start()
    time.sleep(max(0, usable_at - time.monotonic()))
    return redis


@contextmanager
def kubeshard(world, controllers="podgroup", roles=("producer", "worker"), **settings):
    """Default settings, on an empty Redis that has been up for longer than a lease."""
    _compile()
    redis = _aged_redis(world)
    given = {"controllers": controllers, "kubeconfig": world.server.kubeconfig}
    given |= INIT_IMAGES | settings

    def launch(role):
        port = reserved_port()
        child = world.sandbox.kubeshard(
            role, redis_url=redis.url, http_host="127.0.0.1", http_port=port, **given
        )
        child.port = port
        return child

    with _running(lambda: [*map(launch, roles), redis.child]) as running:
        running.redis, running.launch = redis, launch
        yield running


def kopf(world, peer="kopf_podgroups.py"):
    operator = Path(__file__).with_name("peers") / peer
    command = (sys.executable, "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet")
    return _running(
        lambda: [
            world.sandbox.start("kopf", *command, operator, kubeconfig=world.server.kubeconfig)
        ]
    )


def go(world, controller):
    return _running(lambda: [world.sandbox.controller_manager(world.server, controller)])


@contextmanager
def go_quota_controller(world, namespace, pods):
    """kube-controller-manager with only `resourcequota`, once it has counted every pod."""
    quotas = f"/api/v1/namespaces/{namespace}/resourcequotas"
    hard = {"pods": "1M", "requests.cpu": "1M"}
    world.call("POST", quotas, {"metadata": {"name": "all"}, "spec": {"hard": hard}})
    counted = (str(pods), f"{pods // 1000}k")
    before = servers(world).cpu_seconds()
    with (
        world.watching(quotas) as observer,
        go(world, "resourcequota") as running,
    ):
        running.ready_at = observer.until(1, lambda s: s.get("used", {}).get("pods") in counted)
        running.servers_cpu = servers(world).cpu_seconds() - before
        yield running
    world.call("DELETE", f"{quotas}/all")
