"""Takes out of spans what libraries put there unasked, and what may hold a Secret's value.

OpenTelemetry records the message of any exception that passes through a span, and instrumented
HTTP clients record whole URLs. kubeshard's own spans have neither.
"""

import re
from collections.abc import Sequence

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import Status
from opentelemetry.util.types import Attributes

_DROPPED = {
    *("exception.message", "exception.stacktrace", "error.message"),
    *("url.path", "url.query", "url.fragment", "url.original", "http.target"),
}
_URLS = {"url.full", "http.url"}
_SCHEME_AND_HOST = re.compile(r"(\w+://)(?:[^/?#]*@)?([^/?#]*)")


class RedactingExporter(SpanExporter):
    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export(list(map(_redacted, spans)))

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _redacted(span: ReadableSpan) -> ReadableSpan:
    return ReadableSpan(
        name=span.name,
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=_safe(span.attributes),
        events=[Event(each.name, _safe(each.attributes), each.timestamp) for each in span.events],
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code),  # its description is the exception's message
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _safe(attributes: Attributes) -> Attributes:
    return {
        name: _origin(str(value)) if name in _URLS else value
        for name, value in (attributes or {}).items()
        if name not in _DROPPED
    }


def _origin(url: str) -> str:
    """A token can be in a URL's user, its path or its query."""
    return "".join(found.groups()) if (found := _SCHEME_AND_HOST.match(url)) else ""
