"""What a producer tells Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from prometheus_client import REGISTRY, Counter, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubeshard.errors import RedisUnavailable
from kubeshard.key import SEPARATOR, Key
from kubeshard.process.service import Service
from kubeshard.store.leases import WatchLeases
from kubeshard.store.queue import backlog
from kubeshard.store.records import read_records

_WATCH = ["cluster", "watch"]
EVENTS = Counter("kubeshard_watch_events", "Watch events written through to Redis.", _WATCH)
LISTS = Counter("kubeshard_watch_lists", "Full listings finished.", _WATCH)
MISFITS = Counter("kubeshard_watch_misfits", "Times that an object did not fit a view.", _WATCH)


def forget_watch(name: str) -> None:
    """Watches come and go, and their series must not pile up."""
    for counter in (EVENTS, LISTS, MISFITS):
        counter.remove(*name.split(SEPARATOR))


@contextmanager
def report_state(
    service: Service, leases: WatchLeases, following: Callable[[], dict[str, bool]]
) -> Iterator[None]:
    """One producer reports for the installation, so a sum over processes is the true figure."""

    class State(Collector):
        def collect(self) -> Iterator[Metric]:
            up = GaugeMetricFamily(
                "kubeshard_watch_up", "1 while the watch follows its cluster.", labels=_WATCH
            )
            for watch, is_up in following().items():
                up.add_metric(watch.split(SEPARATOR), is_up)
            yield up
            with suppress(RedisUnavailable):
                if leases.is_first:
                    yield from _installation(service)

    REGISTRY.register(collector := State())
    try:
        yield
    finally:
        REGISTRY.unregister(collector)


def _installation(service: Service) -> Iterator[Metric]:
    store, clusters = service.store, list(service.clusters)
    depth = GaugeMetricFamily(
        "workqueue_depth", "Keys that are due.", labels=["cluster", "controller", "name"]
    )
    lanes = [(cluster, each.name) for cluster in clusters for each in service.controllers]
    for (cluster, name), count in (dict.fromkeys(lanes, 0) | backlog(store)).items():
        depth.add_metric([cluster, name, name], count)
    yield depth
    for controller in service.controllers:
        if controller.metrics and (shape := controller.record):
            yield from controller.metrics(
                {
                    Key(cluster, controller.name, name): record
                    for cluster in clusters
                    for name, record in read_records(store, cluster, controller.name, shape).items()
                }
            )
