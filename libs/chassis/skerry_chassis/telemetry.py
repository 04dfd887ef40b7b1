"""Structured logs, and OpenTelemetry's interceptors."""

import logging
import sys

import grpc
import structlog
from opentelemetry.instrumentation.grpc import (
    aio_client_interceptors,
    aio_server_interceptor,
    filters,
)

from skerry_chassis.settings import setting


def _parse_level(text: str) -> int:
    if text.lower() not in ("debug", "info", "warning", "error"):
        raise ValueError("use debug, info, warning or error")
    return logging.getLevelNamesMapping()[text.upper()]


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
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    # It warns of every peer that is a Unix socket.
    logging.getLogger("opentelemetry.instrumentation.grpc._server").setLevel(logging.ERROR)


def server_tracing() -> grpc.aio.ServerInterceptor:
    # The interceptor breaks handlers that call `context.write()`, as Health.Watch does.
    traced = filters.negate(filters.health_check())
    interceptor: grpc.aio.ServerInterceptor = aio_server_interceptor(filter_=traced)  # type: ignore[no-untyped-call]
    return interceptor


def client_tracing() -> list[grpc.aio.ClientInterceptor]:
    """Trace unary calls only: internal streams last as long as the service does."""
    interceptors = aio_client_interceptors()  # type: ignore[no-untyped-call]
    return [one for one in interceptors if isinstance(one, grpc.aio.UnaryUnaryClientInterceptor)]
