"""What a producer tells Prometheus."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from prometheus_client import REGISTRY, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubeshard.errors import RedisUnavailable
from kubeshard.key import SEPARATOR
from kubeshard.store.feed import WatchLeases
from kubeshard.store.queue import backlog
from kubeshard.store.scripts import Store

_WATCH = ["cluster", "watch"]
EVENTS = Counter("kubeshard_watch_events", "Watch events written through to Redis.", _WATCH)
LISTS = Counter("kubeshard_watch_lists", "Full listings finished.", _WATCH)
MISFITS = Counter("kubeshard_watch_misfits", "Times that an object did not fit a view.", _WATCH)


@contextmanager
def report_state(
    store: Store,
    leases: WatchLeases,
    lanes: Sequence[tuple[str, str]],
    following: Callable[[], dict[str, bool]],
) -> Iterator[None]:
    """Only one producer reports the backlog, so a sum over all processes is the true figure."""

    class State(Collector):
        def collect(self) -> Iterator[GaugeMetricFamily]:
            up = GaugeMetricFamily(
                "kubeshard_watch_up", "1 while the watch follows its cluster.", labels=_WATCH
            )
            for watch, is_up in following().items():
                up.add_metric(watch.split(SEPARATOR), is_up)
            yield up
            depth = GaugeMetricFamily(
                "workqueue_depth", "Keys that are due.", labels=["cluster", "controller", "name"]
            )
            try:
                counts = dict.fromkeys(lanes, 0) | backlog(store) if leases.is_first else {}
            except RedisUnavailable:
                counts = {}
            finally:
                store.release_thread()
            for (cluster, controller), count in counts.items():
                depth.add_metric([cluster, controller, controller], count)
            yield depth

    REGISTRY.register(collector := State())
    try:
        yield
    finally:
        REGISTRY.unregister(collector)
