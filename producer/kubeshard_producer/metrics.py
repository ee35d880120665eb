"""What a producer tells Prometheus."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from prometheus_client import REGISTRY, Counter, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubeshard.api.controller import Controller
from kubeshard.errors import RedisUnavailable
from kubeshard.key import SEPARATOR, Key, scoped
from kubeshard.store.connection import Store
from kubeshard.store.fleet.pauses import Pause, is_paused
from kubeshard.store.fleet.reports import FOLLOWING, WatchState
from kubeshard.store.inspection.overview import overview
from kubeshard.store.watches.leases import WatchLeases
from kubeshard.store.workqueue.backlog import backlogs
from kubeshard.store.workqueue.key_state import decode_states, read_states

_WATCH = ["cluster", "watch"]
EVENTS = Counter("kubeshard_watch_events", "Watch events written through to Redis.", _WATCH)
LISTS = Counter("kubeshard_watch_lists", "Full listings finished.", _WATCH)
DECODE_ERRORS = Counter(
    "kubeshard_watch_misfits", "Times that an object did not fit a view.", _WATCH
)


def forget_watch(name: str) -> None:
    """Watches come and go, and their series must not pile up."""
    for counter in (EVENTS, LISTS, DECODE_ERRORS):
        counter.remove(*name.split(SEPARATOR))


class InstallationMetrics:
    """The figures of the whole installation, which are read from Redis at each scrape."""

    def __init__(
        self, store: Store, clusters: Collection[str], controllers: Sequence[Controller[Any]]
    ) -> None:
        self._store = store
        self._clusters = clusters
        self._controllers = controllers

    def collect(self) -> Iterator[Metric]:
        store, clusters, whole = self._store, list(self._clusters), overview(self._store)
        yield from self._queues(whole.pauses)
        for name, meaning, value in [
            ("workers", "Live workers.", len(whole.workers)),
            ("running_keys", "Keys that are leased to a worker.", whole.running),
            ("failing_keys", "Keys whose last pass failed.", whole.failing),
            ("stopped_keys", "Keys that a TerminalError has stopped.", whole.stopped),
            (
                "problems",
                "Mistakes that processes report, which `status` shows.",
                len(whole.problems),
            ),
            (
                "pending_expectations",
                "Writes that the cache does not show yet.",
                whole.pending_writes,
            ),
        ]:
            yield GaugeMetricFamily(f"kubeshard_{name}", meaning, value)
        labels = ["cluster", "controller", "key"]
        blamed = GaugeMetricFamily(
            "kubeshard_blamed_key", "1 if it kills its workers.", labels=labels
        )
        for each in whole.blamed_keys:
            blamed.add_metric([each.cluster, each.controller, each.name], 1)
        yield blamed
        families: dict[str, Metric] = {}
        for controller in self._controllers:
            if controller.metrics and (shape := controller.record):
                records = {
                    Key(cluster, controller.name, name): record
                    for cluster in clusters
                    for name, record in decode_states(
                        shape, read_states(store, scoped(cluster, controller.name), shape)
                    ).items()
                }
                for family in controller.metrics(records):  # two controllers may share one
                    if families.setdefault(family.name, family) is not family:
                        families[family.name].samples += family.samples
        yield from families.values()

    def _queues(self, pauses: Sequence[Pause]) -> Iterator[Metric]:
        labels = ["cluster", "controller", "name"]
        depth = GaugeMetricFamily("workqueue_depth", "Keys that are due.", labels=labels)
        oldest = GaugeMetricFamily(
            "kubeshard_oldest_due_seconds", "The longest wait.", labels=labels
        )
        paused = GaugeMetricFamily("kubeshard_paused", "1 while it is paused.", labels=labels[:2])
        subqueues = {
            (cluster, c.name): (0, 0.0) for cluster in self._clusters for c in self._controllers
        }
        for each in backlogs(self._store):
            due, waited = subqueues.get((each.cluster, each.controller), (0, 0))
            subqueues[each.cluster, each.controller] = due + each.due, max(waited, each.oldest)
        for (cluster, name), (due, waited) in subqueues.items():
            depth.add_metric([cluster, name, name], due)
            oldest.add_metric([cluster, name, name], waited)
            paused.add_metric([cluster, name], is_paused(pauses, cluster, name))
        yield from (depth, oldest, paused)


@contextmanager
def report_state(
    installation: InstallationMetrics, leases: WatchLeases, states: Callable[[], list[WatchState]]
) -> Iterator[None]:
    """Exports this producer's watch metrics and, if it is the first producer, the installation's.

    Only one exports the latter, so that a sum over all processes gives the true figure.
    """

    class State(Collector):
        def collect(self) -> Iterator[Metric]:
            yield from _own_watches(states())
            with suppress(RedisUnavailable):
                if leases.is_first:
                    yield from installation.collect()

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
