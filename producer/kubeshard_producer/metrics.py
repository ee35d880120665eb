"""What a producer tells Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from prometheus_client import REGISTRY, Counter, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubeshard.errors import RedisUnavailable
from kubeshard.key import SEPARATOR, Key
from kubeshard.process.service import Service
from kubeshard.store.inspection import FOLLOWING, WatchState, overview
from kubeshard.store.leases import WatchLeases
from kubeshard.store.queue import backlogs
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
    service: Service, leases: WatchLeases, states: Callable[[], list[WatchState]]
) -> Iterator[None]:
    """One producer reports for the installation, so a sum over processes is the true figure."""

    class State(Collector):
        def collect(self) -> Iterator[Metric]:
            yield from _own_watches(states())
            with suppress(RedisUnavailable):
                if leases.is_first:
                    yield from _installation(service)

    REGISTRY.register(collector := State())
    try:
        yield
    finally:
        REGISTRY.unregister(collector)


def _own_watches(states: list[WatchState]) -> Iterator[Metric]:
    up, state, staleness = families = [
        GaugeMetricFamily(f"kubeshard_watch_{name}", meaning, labels=labels)
        for name, meaning, labels in [
            ("up", "1 while the watch follows its cluster.", _WATCH),
            ("state", "1 for the present one: following, listing or failing.", [*_WATCH, "state"]),
            ("staleness_seconds", "Since the cluster was last heard on this watch.", _WATCH),
        ]
    ]
    for each in states:
        up.add_metric([each.cluster, each.watch], each.state == FOLLOWING)
        state.add_metric([each.cluster, each.watch, each.state], 1)
        staleness.add_metric([each.cluster, each.watch], each.staleness or 0)
    yield from families


def _queues(service: Service) -> Iterator[Metric]:
    labels = ["cluster", "controller", "name"]
    depth = GaugeMetricFamily("workqueue_depth", "Keys that are due.", labels=labels)
    oldest = GaugeMetricFamily("kubeshard_oldest_due_seconds", "The longest wait.", labels=labels)
    lanes = {
        (cluster, c.name): (0, 0.0) for cluster in service.clusters for c in service.controllers
    }
    for each in backlogs(service.store):
        due, waited = lanes.get((each.cluster, each.controller), (0, 0))
        lanes[each.cluster, each.controller] = due + each.due, max(waited, each.oldest)
    for (cluster, name), (due, waited) in lanes.items():
        depth.add_metric([cluster, name, name], due)
        oldest.add_metric([cluster, name, name], waited)
    yield from (depth, oldest)


def _installation(service: Service) -> Iterator[Metric]:
    store, clusters, whole = service.store, list(service.clusters), overview(service.store)
    yield from _queues(service)
    for name, meaning, value in [
        ("workers", "Live workers.", len(whole.workers)),
        ("running_keys", "Keys that are leased to a worker.", whole.running),
        ("failing_keys", "Keys whose last pass failed.", whole.failing),
        ("stopped_keys", "Keys that a TerminalError has stopped.", whole.stopped),
        ("problems", "Mistakes that processes report, which `status` shows.", len(whole.problems)),
        ("pending_expectations", "Writes that the cache does not show yet.", whole.pending_writes),
    ]:
        yield GaugeMetricFamily(f"kubeshard_{name}", meaning, value)
    labels = ["cluster", "controller", "key"]
    blamed = GaugeMetricFamily("kubeshard_blamed_key", "1 if it kills its workers.", labels=labels)
    for each in whole.blamed_keys:
        blamed.add_metric([each.cluster, each.controller, each.name], 1)
    yield blamed
    families: dict[str, Metric] = {}
    for controller in service.controllers:
        if controller.metrics and (shape := controller.record):
            records = {
                Key(cluster, controller.name, name): record
                for cluster in clusters
                for name, record in read_records(store, cluster, controller.name, shape).items()
            }
            for family in controller.metrics(records):  # two controllers may share one
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
    yield from families.values()
