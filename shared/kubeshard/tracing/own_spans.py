"""The spans that kubeshard makes. They hold names, and never a body, a URL or an error's message.

A producer's span for a watch event is the root of a trace. Its context reaches the worker through
Redis, as part of the key's trigger. The key's wait in the queue, its reconcile and that one's API
requests then each nest under the one before.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from kubeshard.key import Key

_W3C = TraceContextTextMapPropagator()


class WatchEvents:
    """The spans of one batch of watch events. A span that is never ended is never sent."""

    def __init__(self, by_object: dict[str, Span]) -> None:
        self._by_object = by_object
        self.traceparents = {name: _traceparent(span) for name, span in by_object.items()}

    def end(self, objects: Iterable[bytes]) -> None:
        """Takes the objects whose events have enqueued a key. The others start no trace."""
        for name in objects:
            if span := self._by_object.pop(name.decode(), None):
                span.end()


class Reconcile:
    def __init__(self, span: Span) -> None:
        self._span = span

    def note_result(self, result: str, error_summary: str) -> None:
        self._span.set_attribute("kubeshard.result", result)
        if error_summary:
            self._span.set_attribute("kubeshard.error", error_summary)
            self._span.set_attribute("error.type", error_summary.partition(" ")[0])
            self._span.set_status(StatusCode.ERROR)


class Spans:
    def __init__(self, provider: TracerProvider) -> None:
        self._tracer = provider.get_tracer("kubeshard")
        self.flush = provider.force_flush

    def watch_events(self, cluster: str, kind: str, objects: Iterable[str]) -> WatchEvents:
        def start(name: str) -> Span:
            about = {"k8s.cluster.name": cluster, "kubeshard.kind": kind, "kubeshard.object": name}
            return self._tracer.start_span(
                f"watch event {kind}", Context(), SpanKind.PRODUCER, about
            )

        return WatchEvents({name: start(name) for name in objects})

    @contextmanager
    def reconcile(
        self, key: Key, trigger: str, traceparent: str, waited: float
    ) -> Iterator[Reconcile]:
        """Without a `traceparent`, the wait in the queue begins a new trace."""
        about = {
            "k8s.cluster.name": key.cluster,
            "kubeshard.controller": key.controller,
            "kubeshard.key": key.name,
            "kubeshard.trigger": trigger,
        }
        wait = self._tracer.start_span(
            f"queue wait {key.controller}",
            _W3C.extract({"traceparent": traceparent}, Context()),
            SpanKind.CONSUMER,
            about,
            start_time=time.time_ns() - round(1e9 * max(0, waited)),
        )
        wait.end()
        parent = trace.set_span_in_context(wait)
        with self._current(f"reconcile {key.controller}", about, parent=parent) as span:
            yield Reconcile(span)

    def is_sampled(self) -> bool:
        """Whether the caller is inside a span that will be sent."""
        return trace.get_current_span().is_recording()

    @contextmanager
    def request(self, name: str, about: Mapping[str, str]) -> Iterator[str]:
        """Gives the `traceparent` to send, for an API server that traces too."""
        with self._current(name, about, SpanKind.CLIENT) as span:
            try:
                yield _traceparent(span)
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(StatusCode.ERROR)
                raise

    def note_status(self, code: int) -> None:
        """Of the `request` that the caller is inside."""
        trace.get_current_span().set_attribute("http.response.status_code", code)

    def ids(self) -> dict[str, str]:
        """Of the span that the caller is inside, for a log line. Empty outside any."""
        context = trace.get_current_span().get_span_context()
        if not context.is_valid:
            return {}
        return {"trace_id": f"{context.trace_id:032x}", "span_id": f"{context.span_id:016x}"}

    def _current(
        self,
        name: str,
        about: Mapping[str, str],
        kind: SpanKind = SpanKind.INTERNAL,
        parent: Context | None = None,
    ) -> AbstractContextManager[Span]:
        return self._tracer.start_as_current_span(
            name, parent, kind, about, record_exception=False, set_status_on_exception=False
        )


def _traceparent(span: Span) -> str:
    headers: dict[str, str] = {}
    _W3C.inject(headers, trace.set_span_in_context(span))
    return headers.get("traceparent", "")
