"""Sets up OpenTelemetry's SDK, which reads the sampler, the headers and the rest by itself."""

import os
from importlib.metadata import entry_points

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from kubeshard.errors import SetupError
from kubeshard.tracing.redaction import RedactingExporter

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def tracer_provider(service: str) -> TracerProvider:
    """The process's provider. It is made here, unless the author's code has set one."""
    if isinstance(present := trace.get_tracer_provider(), TracerProvider):
        return present
    resource = Resource.create({SERVICE_NAME: service}).merge(OTELResourceDetector().detect())
    names = (os.environ.get("OTEL_TRACES_EXPORTER", "").strip() or "otlp").lower().split(",")
    try:
        # At exit, the SDK would wait half a minute for a collector that does not answer.
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in names:
            exporter = RedactingExporter(_exporter(name.strip()))
            provider.add_span_processor(BatchSpanProcessor(exporter))
    except (ValueError, OSError) as error:
        raise SetupError(f"an OTEL_* variable is wrong: {error}") from None
    trace.set_tracer_provider(provider)
    return provider


def _exporter(name: str) -> SpanExporter:
    is_otlp = name == "otlp"
    installed = entry_points(group="opentelemetry_traces_exporter")
    if (name := _otlp_exporter() if is_otlp else name) not in installed.names:
        if is_otlp:
            raise ModuleNotFoundError(name)
        raise SetupError(
            f"OTEL_TRACES_EXPORTER names {name!r}, which is not installed: try otlp or none"
        )
    exporter: SpanExporter = installed[name].load()()
    return exporter


def _otlp_exporter() -> str:
    variable, protocol = _otlp_setting("PROTOCOL", "http/protobuf")
    if protocol not in _OTLP_EXPORTERS:
        raise SetupError(f"{variable} is {protocol!r}: use {' or '.join(_OTLP_EXPORTERS)}")
    variable, endpoint = _otlp_setting("ENDPOINT", "http://")
    if protocol != "grpc" and not endpoint.lower().startswith(("http://", "https://")):
        raise SetupError(f"{variable} must begin with http:// or https://")
    return _OTLP_EXPORTERS[protocol]


def _otlp_setting(name: str, default: str) -> tuple[str, str]:
    """The variable that counts, and its value."""
    for variable in (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"):
        if value := os.environ.get(variable, "").strip():
            return variable, value
    return "", default
