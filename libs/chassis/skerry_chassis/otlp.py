"""Exporting spans over OTLP, from a thread and through a queue that drops what overflows."""

import os
import socket
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Final
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import Status

from skerry_chassis.settings import StartupError, setting

FLUSH_SECONDS: Final = 0.3
_EXPORTERS: Final = {"http/protobuf": "http", "grpc": "grpc"}


def open_provider(service: str) -> TracerProvider:
    own = {
        "service.name": f"skerry-{service}",
        "service.namespace": "skerry",
        "service.instance.id": f"{socket.gethostname()}/{os.getpid()}",
    }
    transport = setting(_variable("PROTOCOL"), _parse_protocol, "http/protobuf")
    if transport == "http":
        setting(_variable("ENDPOINT"), _check_url)
    module = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter")
    try:
        provider = TracerProvider(
            resource=Resource.create(own).merge(OTELResourceDetector().detect()),
            shutdown_on_exit=False,
            # Events are exceptions, whose text may quote a spec.
            span_limits=SpanLimits(max_events=0, max_span_attribute_length=256),
        )
        provider.add_span_processor(BatchSpanProcessor(_Discreet(module.OTLPSpanExporter())))
    except (ValueError, OSError) as error:
        raise StartupError(f"An OTEL_ variable is not usable: {error}") from error
    return provider


def flush(provider: TracerProvider) -> None:
    """The SDK's own flush has no limit, and would wait out a dead collector."""
    thread = threading.Thread(target=provider.force_flush, daemon=True)
    thread.start()
    thread.join(FLUSH_SECONDS)


def _variable(what: str) -> str:
    specific = f"OTEL_EXPORTER_OTLP_TRACES_{what}"
    return specific if os.environ.get(specific) else f"OTEL_EXPORTER_OTLP_{what}"


def _parse_protocol(text: str) -> str:
    if text.strip() not in _EXPORTERS:
        raise ValueError("use http/protobuf or grpc")
    return _EXPORTERS[text.strip()]


def _check_url(text: str) -> None:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("write it like http://127.0.0.1:4318")


class _Discreet(SpanExporter):
    """Leaves out errors' messages, which may quote a spec. Their codes stay."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export([_without_message(span) for span in spans])

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _without_message(span: ReadableSpan) -> ReadableSpan:
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        span.attributes,
        kind=span.kind,
        status=Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
