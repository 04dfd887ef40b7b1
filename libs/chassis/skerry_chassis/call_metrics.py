"""The interceptor that counts and times the calls that a service answers."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any, Final

import grpc

from skerry_chassis.metrics import CALL_SECONDS, Meter

CALLS: Final = Meter("skerry_rpcs_total", "Calls that have ended.", ("method", "code"))
LATENCY: Final = Meter(
    "skerry_rpc_duration_seconds", "How long unary calls took.", ("method",), CALL_SECONDS
)
_KINDS: Final = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
_CODES: Final = {key: code for code in grpc.StatusCode for key in (code, code.value[0])}


class CallMetrics(grpc.aio.ServerInterceptor):
    """It goes outside `StreamKeeper`, where every handler is a coroutine."""

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler, path = await continuation(handler_call_details), handler_call_details.method
        # A method that does not exist has no handler, so no caller can make up a label.
        for kind in _KINDS if path.startswith("/skerry.") else ():
            if inspect.iscoroutinefunction(serve := getattr(handler, kind, None)):
                method = path.rpartition(".")[2]
                return handler._replace(**{kind: _measured(method, kind, serve)})
        return handler


def _measured(method: str, kind: str, serve: Any) -> Any:
    async def measured(request: Any, context: Any) -> Any:
        began, unless_set = time.monotonic(), grpc.StatusCode.UNKNOWN
        try:
            reply = await serve(request, context)
        except asyncio.CancelledError:
            unless_set = grpc.StatusCode.CANCELLED
            raise
        else:
            unless_set = grpc.StatusCode.OK
            return reply
        finally:
            code = _CODES.get(context.code(), grpc.StatusCode.OK)
            CALLS.count(method, (unless_set if code is grpc.StatusCode.OK else code).name)
            if kind == "unary_unary":
                LATENCY.observe(time.monotonic() - began, method)

    return measured
