"""Structured logs: JSON lines, or readable ones on a terminal."""

import logging
import sys
import threading
from collections.abc import Hashable

import structlog
from structlog.typing import FilteringBoundLogger, Processor

log: FilteringBoundLogger = structlog.get_logger()


def configure_logs(level: str, style: str) -> None:
    terminal = sys.stderr.isatty()
    as_text = style == "text" or (style == "auto" and terminal)
    render: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if as_text else "iso", utc=not as_text),
        # Rendered here, because the console's own tracebacks would show local variables.
        structlog.processors.format_exc_info,
        structlog.dev.ConsoleRenderer(
            colors=terminal, exception_formatter=structlog.dev.plain_traceback
        )
        if as_text
        else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=render,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    libraries = logging.StreamHandler()
    libraries.setLevel(logging.WARNING)
    libraries.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[_drop_record, *render]))
    logging.basicConfig(handlers=[libraries], force=True)


_drop_record = structlog.stdlib.ProcessorFormatter.remove_processors_meta


class Troubles:
    """Logs a lasting problem once, however often it is met, and once more when it ends."""

    def __init__(self) -> None:
        self._open: dict[Hashable, tuple[object, str]] = {}
        self._for_status: set[Hashable] = set()
        self._lock = threading.Lock()

    def report(self, subject: Hashable, error: Exception, **fields: str) -> None:
        # The wording of one outage varies from try to try; its type and code do not.
        kind = (type(error), getattr(error, "code", None))
        with self._lock:
            known, _ = self._open.get(subject, (None, ""))
            self._open[subject] = (kind, str(error))
        if known != kind:
            log.warning(f"{error} Retrying.", **fields)

    def report_in_status(self, subject: Hashable, error: Exception, **fields: str) -> None:
        """`kubeshard status` shows it too, until it is cleared."""
        self.report(subject, error, **fields)
        with self._lock:
            self._for_status.add(subject)

    def for_status(self) -> list[str]:
        with self._lock:
            return sorted(self._open[subject][1] for subject in self._for_status & {*self._open})

    def clear(self, subject: Hashable, **fields: str) -> None:
        if subject in self._open and self.forget(subject):
            log.info("recovered", **fields)

    def forget(self, subject: Hashable) -> bool:
        with self._lock:
            self._for_status.discard(subject)
            return self._open.pop(subject, None) is not None
