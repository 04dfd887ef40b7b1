"""The interceptors that trace unary calls. A stream may last for days, and has no span.

A user's call, and those made for it, have one trace and use OpenTelemetry's interceptors. A call
made for a batch names all its items' traces in one header, and has a span in each at both ends.
"""

import hmac
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, Final

import grpc
from google.protobuf import descriptor_pool
from opentelemetry import trace
from opentelemetry.instrumentation.grpc import aio_client_interceptors, aio_server_interceptor

from skerry.common.v1 import access_pb2
from skerry_chassis import tracing

_HEADER: Final = "skerry-traces"


def for_server(service_token: str) -> list[grpc.aio.ServerInterceptor]:
    single = aio_server_interceptor(tracing.provider, _is_traced)  # type: ignore[no-untyped-call]
    return [single, _ServedBatch(service_token)]


def for_client() -> list[grpc.aio.ClientInterceptor]:
    every = aio_client_interceptors(  # type: ignore[no-untyped-call]
        tracing.provider, lambda _: trace.get_current_span().is_recording()
    )
    single = [one for one in every if isinstance(one, grpc.aio.UnaryUnaryClientInterceptor)]
    return [*single, _SentBatch()]


def _is_traced(call: grpc.HandlerCallDetails) -> bool:
    """Only a user's call may begin a trace, or services' chores would fill the collector."""
    is_unary, is_internal = _nature(call.method)
    return is_unary and (not is_internal or "traceparent" in dict(call.invocation_metadata))


@lru_cache(maxsize=512)
def _nature(path: str) -> tuple[bool, bool]:
    try:
        method = descriptor_pool.Default().FindMethodByName(path[1:].replace("/", "."))
    except KeyError:
        return False, False
    is_unary = path.startswith("/skerry.") and not (
        method.client_streaming or method.server_streaming
    )
    return is_unary, method.GetOptions().Extensions[access_pb2.access].service


def _call_stage(path: str, kind: trace.SpanKind, parents: tracing.Parents) -> tracing.Stage:
    service, _, method = path[1:].partition("/")
    attributes = {"rpc.system": "grpc", "rpc.service": service, "rpc.method": method}
    stage = tracing.Stage(path, kind, attributes)
    stage.follow(parents)
    return stage


class _SentBatch(grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(
        self, continuation: Any, client_call_details: grpc.aio.ClientCallDetails, request: Any
    ) -> Any:
        given = client_call_details
        if not (parents := tracing.carried()):
            return await continuation(given, request)
        path = given.method.decode() if isinstance(given.method, bytes) else given.method
        stage = _call_stage(path, trace.SpanKind.CLIENT, parents)
        with stage.running():
            header = (_HEADER, ",".join(map("=".join, stage.parents())))
            metadata = grpc.aio.Metadata(header, *(given.metadata or ()))
            details = grpc.aio.ClientCallDetails(
                given.method, given.timeout, metadata, given.credentials, given.wait_for_ready
            )
            call = await continuation(details, request)
            code = await call.code()
            stage.attributes["rpc.grpc.status_code"] = code.value[0]
            stage.failure = "" if code is grpc.StatusCode.OK else code.name
            return call


class _ServedBatch(grpc.aio.ServerInterceptor):
    def __init__(self, service_token: str) -> None:
        self._credential = f"Bearer {service_token}".encode()

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        metadata = dict(handler_call_details.invocation_metadata)
        if not (_HEADER in metadata and handler and handler.unary_unary):
            return handler
        # A user must not have a thousand spans made with one call.
        if not hmac.compare_digest(str(metadata.get("authorization")).encode(), self._credential):
            return handler
        parents = [one.partition("=")[::2] for one in str(metadata[_HEADER]).split(",")]

        async def traced(request: Any, context: Any) -> Any:
            with _call_stage(handler_call_details.method, trace.SpanKind.SERVER, parents).running():
                return await handler.unary_unary(request, context)

        return handler._replace(unary_unary=traced)
