"""Sets up the logs: JSON lines, or readable ones on a terminal."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor

from kubeshard import tracing


def configure_logs(level: str, style: str) -> None:
    terminal = sys.stderr.isatty()
    as_text = style == "text" or (style == "auto" and terminal)
    render: list[Processor] = [
        structlog.processors.add_log_level,
        _add_trace,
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


def _add_trace(_logger: object, _level: str, line: EventDict) -> EventDict:
    if tracing.spans:
        line.update(tracing.spans.ids())
    return line


_drop_record = structlog.stdlib.ProcessorFormatter.remove_processors_meta
