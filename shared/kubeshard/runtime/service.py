"""The life of a producer or worker: check the settings, wait for Redis, work, stop."""

import contextlib
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from prometheus_client import Gauge

from kubeshard import tracing
from kubeshard.errors import RedisUnavailable, ScriptError
from kubeshard.kube.fleet import Fleet
from kubeshard.log import RecurringErrors, log
from kubeshard.runtime.confining import confine
from kubeshard.runtime.health import serve_health
from kubeshard.runtime.loading import load_controllers, run_checks
from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard.store.fleet.reports import report_problems

_RETRY_REDIS_EVERY = 0.5
_STALLED_AFTER = 30
_MOST_PROBLEMS = 20
_REDIS_UP = Gauge("kubeshard_redis_up", "1 while this process can use Redis.")


class Service(ABC):
    """Building one raises `SetupError` for a bad setting, and contacts nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.controllers = load_controllers(settings.controllers)
        tracing.start(f"kubeshard-{type(self).__name__.lower()}")
        self.store = Store(settings.redis_url, settings.shard_count)
        self.recurring_errors = RecurringErrors()
        confinement = confine(self.controllers, settings.namespaces)
        self.clusters = Fleet(settings, self.recurring_errors, confinement)
        run_checks(self.controllers, self.clusters)
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._has_redis = False
        self._bug: ScriptError | None = None
        self._id, self._has_reported = secrets.token_hex(6), False
        self._pulse = time.monotonic()

    def run(self) -> None:
        """Returns after `stop`."""
        server = None
        if self.settings.http_port is not None:
            checks = {"/healthz": self.unhealthy, "/readyz": self.unready}
            host, port = self.settings.http_host, self.settings.http_port
            server = serve_health(
                host, port, checks, self.pages(), self.recurring_errors.for_status
            )
        try:
            while not self._reach_redis():
                if self.stopping.wait(_RETRY_REDIS_EVERY):
                    return
            role = type(self).__name__.lower()
            log.info(
                f"{role} started",
                controllers=[controller.name for controller in self.controllers],
                clusters=list(self.clusters),
                redis=self.store.address,
            )
            if self.clusters.folder:
                self.start_thread("fleet", partial(self._each_second, self.clusters.rescan))
            if (topology := self.store.topology).has_sentinel or self.store.is_partitioned:
                self.start_thread("primaries", partial(self._each_second, topology.refresh))
            self.start_thread("problems", partial(self._each_second, self._show_problems))
            self.work()
            log.info(f"{role} stopped")
        finally:
            self.stopping.set()
            tracing.flush()
            if server:
                server.shutdown()
                server.server_close()

    def stop(self) -> None:
        self.stopping.set()

    @abstractmethod
    def work(self) -> None:
        """Calls `pulse` at least every few seconds until `stopping` is set."""

    def pages(self) -> dict[str, Callable[[], object]]:
        """By path, what else the HTTP port answers, as JSON."""
        return {}

    def pulse(self, outage: RedisUnavailable | None = None) -> None:
        """Records that the main loop is alive, and whether its last call to Redis has failed."""
        self._pulse, outage = time.monotonic(), outage or self.store.trouble
        self._bug = outage if isinstance(outage, ScriptError) else None
        if self._has_redis != (outage is None):
            self._has_redis = outage is None
            _REDIS_UP.set(self._has_redis)
        if self._bug:
            self.recurring_errors.report_in_status("redis", self._bug)
        elif outage:
            self.recurring_errors.report("redis", outage)
        else:
            self.recurring_errors.clear("redis", redis=self.store.address)

    def start_thread(self, name: str, target: Callable[[], None]) -> threading.Thread:
        """Starts a thread that the process depends on: if it ends, `/healthz` fails."""
        thread = threading.Thread(target=target, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)
        return thread

    def unhealthy(self) -> str | None:
        """Why `/healthz` fails, if it does.

        An outage is no reason, as a restart would not fix it.
        """
        if time.monotonic() - self._pulse > _STALLED_AFTER:
            return f"the main loop has not run for {_STALLED_AFTER} s"
        if self._bug:
            return str(self._bug)
        dead = [thread.name for thread in self._threads if not thread.is_alive()]
        return f"the {dead[0]} thread has ended" if dead and not self.stopping.is_set() else None

    def unready(self) -> str | None:
        if self.stopping.is_set():
            return "stopping"
        return None if self._has_redis else f"waiting for Redis at {self.store.address}"

    def _each_second(self, task: Callable[[], None]) -> None:
        while not self.stopping.wait(1):
            task()

    def _show_problems(self) -> None:
        problems = self.recurring_errors.for_status()[:_MOST_PROBLEMS]
        if problems or self._has_reported:
            with contextlib.suppress(RedisUnavailable):  # the main loop reports that
                report_problems(self.store, self._id, problems)
                self._has_reported = bool(problems)

    def _reach_redis(self) -> bool:
        try:
            self.store.check()
        except RedisUnavailable as outage:
            self.pulse(outage)
            return False
        return True
