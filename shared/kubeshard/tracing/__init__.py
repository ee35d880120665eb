"""OpenTelemetry tracing, if the standard `OTEL_*` variables ask for it.

Code that makes spans first looks at `tracing.spans`. While that is None, nothing of OpenTelemetry
is imported.
"""

import os
import threading
from typing import TYPE_CHECKING

from kubeshard.log import log

if TYPE_CHECKING:
    from kubeshard.tracing.own_spans import Spans

spans: "Spans | None" = None

_ASKING = (
    "OTEL_TRACES_EXPORTER",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
)
_FLUSH_WITHIN = 3


def start(service: str) -> None:
    """Call it after the controllers are loaded, since they may set up OpenTelemetry themselves.

    `service` is the default for `OTEL_SERVICE_NAME`.
    """
    global spans
    if not (variable := _asking_variable()):
        return
    try:
        from kubeshard.tracing.export import tracer_provider
        from kubeshard.tracing.own_spans import Spans

        spans = Spans(tracer_provider(service))
    except ModuleNotFoundError:
        # Platforms put these variables into every pod, which must not stop a controller.
        log.warning(
            f"nothing is traced: {variable} asks for tracing, which needs the tracing extra. In "
            "the checkout, pip install '.[tracing]', or else set OTEL_TRACES_EXPORTER=none"
        )


def flush() -> None:
    """Sends the spans that are left. A collector that does not answer is given up on."""
    if spans:
        # The SDK ignores the timeout of a flush, so a thread waits in our place.
        sender = threading.Thread(target=spans.flush, name="flush spans", daemon=True)
        sender.start()
        sender.join(_FLUSH_WITHIN)


def _asking_variable() -> str | None:
    def value(name: str) -> str:
        return os.environ.get(name, "").strip().lower()

    if value("OTEL_SDK_DISABLED") == "true" or value("OTEL_TRACES_EXPORTER") == "none":
        return None
    return next(filter(value, _ASKING), None)
