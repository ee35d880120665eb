"""The logger that all of kubeshard uses, and a way to log a lasting error only once."""

import threading
from collections.abc import Hashable

import structlog
from structlog.typing import FilteringBoundLogger

log: FilteringBoundLogger = structlog.get_logger()


class RecurringErrors:
    """Logs a lasting problem once, however often it is met, and once more when it ends.

    A `source` is any value that tells one problem from another, such as a cluster or a watch.
    """

    def __init__(self) -> None:
        self._open: dict[Hashable, tuple[object, str]] = {}
        self._for_status: set[Hashable] = set()
        self._lock = threading.Lock()

    def report(self, source: Hashable, error: Exception, **fields: str) -> None:
        # The wording of one outage varies from try to try; its type and code do not.
        kind = (type(error), getattr(error, "code", None))
        with self._lock:
            known, _ = self._open.get(source, (None, ""))
            self._open[source] = (kind, str(error))
        if known != kind:
            log.warning(f"{error} Retrying.", **fields)

    def report_in_status(self, source: Hashable, error: Exception, **fields: str) -> None:
        """Like `report`, and `kubeshard status` also shows the error until it is cleared."""
        self.report(source, error, **fields)
        with self._lock:
            self._for_status.add(source)

    def for_status(self) -> list[str]:
        with self._lock:
            return sorted(self._open[source][1] for source in self._for_status & {*self._open})

    def clear(self, source: Hashable, **fields: str) -> None:
        if source in self._open and self.forget(source):
            log.info("recovered", **fields)

    def forget(self, source: Hashable) -> bool:
        with self._lock:
            self._for_status.discard(source)
            return self._open.pop(source, None) is not None
