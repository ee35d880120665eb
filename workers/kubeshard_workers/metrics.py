"""What a worker tells Prometheus, under controller-runtime's names where it has one."""

from collections.abc import Sequence

from prometheus_client import Counter, Gauge, Histogram

from kubeshard.store.fleet.reports import SubqueueLimit
from kubeshard_workers.activity import METER

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_RESULTS = ("success", "error", "requeue", "requeue_after")

_TOTAL = Counter("controller_runtime_reconcile", "Passes, by result.", ["controller", "result"])
_ERRORS = Counter("controller_runtime_reconcile_errors", "Passes that failed.", ["controller"])
_TERMINAL = Counter(
    "controller_runtime_terminal_reconcile_errors", "Errors that are not retried.", ["controller"]
)
_TIME = Histogram(
    "controller_runtime_reconcile_time_seconds", "Time in a pass.", ["controller"], buckets=_SECONDS
)
_WAIT = Histogram(
    "workqueue_queue_duration_seconds",
    "Time from a key falling due to its pass.",
    ["controller", "name"],
    buckets=_SECONDS,
)
_RETRIES = Counter("workqueue_retries", "Keys put back with a backoff.", ["controller", "name"])
HUNG = Gauge("kubeshard_hung_passes", "Passes that have outlasted the timeout and still run.")
PARKED = Gauge(
    "kubeshard_cluster_parked", "1 while a cluster's keys are left waiting.", ["cluster"]
)
DAEMONS = Gauge("kubeshard_daemons", "Daemons that this worker holds.", ["controller"])
DAEMON_FAILURES = Counter("kubeshard_daemon_failures", "Daemons that raised.", ["controller"])
EVENTS_DROPPED = Counter("kubeshard_events_dropped", "Kubernetes Events that could not be sent.")
_WORKER_LIMIT = Gauge("kubeshard_worker_concurrency_limit", "The most passes at once, in all.")
_LIMIT = Gauge(
    "kubeshard_concurrency_limit",
    "The most passes at once for a controller in a cluster.",
    ["cluster", "controller"],
)
_RUNNING = Gauge("kubeshard_running_passes", "Passes that run now.", ["cluster", "controller"])
_shown: set[tuple[str, str]] = set()


def show_limits(of_worker: int, subqueues: Sequence[SubqueueLimit]) -> None:
    """The series of other subqueues are removed."""
    _WORKER_LIMIT.set(of_worker)
    for each in subqueues:
        _LIMIT.labels(each.cluster, each.controller).set(each.limit)
        _RUNNING.labels(each.cluster, each.controller).set(each.running)
    present = {(each.cluster, each.controller) for each in subqueues}
    for labels in _shown - present:
        _LIMIT.remove(*labels)
        _RUNNING.remove(*labels)
    _shown.clear()
    _shown.update(present)


class ControllerMetrics:
    """One controller's series. They are looked up once, as `labels` is slower than counting."""

    def __init__(self, controller: str) -> None:
        self._total = {result: _TOTAL.labels(controller, result) for result in _RESULTS}
        self._errors = _ERRORS.labels(controller)
        self._terminal = _TERMINAL.labels(controller)
        self._time = _TIME.labels(controller)
        self._wait = _WAIT.labels(controller, controller)
        self._retries = _RETRIES.labels(controller, controller)

    def observe(self, result: str, waited: float, took: float) -> None:
        self._total["error" if result == "terminal" else result].inc()
        self._wait.observe(waited)
        self._time.observe(took)
        if result == "terminal":
            self._terminal.inc()
        if failed := result in ("error", "terminal"):
            self._errors.inc()
        METER.count(waited, failed=failed)
        if result in ("error", "requeue"):
            self._retries.inc()
