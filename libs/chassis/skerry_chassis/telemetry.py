"""Structured logs, and turning tracing on."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

import grpc
import structlog

from skerry_chassis import tracing
from skerry_chassis.settings import setting


def _parse_level(text: str) -> int:
    if text.lower() not in ("debug", "info", "warning", "error"):
        raise ValueError("use debug, info, warning or error")
    return logging.getLevelNamesMapping()[text.upper()]


def _is_news(record: logging.LogRecord) -> bool:
    """gRPC logs it as the servicer's fault when a caller leaves just before the call's status."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


def configure_logging(service: str) -> None:
    """Write one JSON object per line to standard error, for libraries' records too."""
    level = setting("SKERRY_LOG_LEVEL", _parse_level, "info")
    # Tracebacks are rendered without locals, which may hold secrets.
    stamp: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.contextvars.bind_contextvars(service=service)
    structlog.configure(
        processors=[*stamp, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=stamp))
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_news)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


@contextlib.contextmanager
def exporting_traces(service: str) -> Iterator[None]:
    """With no collector named, nothing is traced, and neither SDK nor interceptors are imported."""
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    is_refused = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() == "none"
    if is_disabled or is_refused or not any(map(os.environ.get, endpoints)):
        yield
        return
    from skerry_chassis import otlp

    tracing.provider = provider = otlp.open_provider(service)
    try:
        yield
    finally:
        otlp.flush(provider)


def server_tracing(service_token: str) -> list[grpc.aio.ServerInterceptor]:
    if not tracing.is_on():
        return []
    from skerry_chassis import call_tracing

    return call_tracing.for_server(service_token)


def client_tracing() -> list[grpc.aio.ClientInterceptor]:
    if not tracing.is_on():
        return []
    from skerry_chassis import call_tracing

    return call_tracing.for_client()
