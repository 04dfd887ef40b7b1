"""The outermost interceptor: it sees that streaming handlers end in good order."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import grpc


async def was_written(context: Any, reply: object) -> bool:
    """False if the caller has left, which gRPC may otherwise log as a fault of ours."""
    try:
        await context.write(reply)
    except grpc.aio.InternalError:
        return False
    return True


class StreamKeeper(grpc.aio.ServerInterceptor):
    """gRPC abandons a handler whose caller has left. This closes it, in the call's own task."""

    def __init__(self) -> None:
        self._open: set[asyncio.Task[Any] | None] = set()
        self._closing = False

    def end_all(self) -> None:
        """Tell callers to reconnect, since a stream would outlast any grace period."""
        self._closing = True
        for stream in filter(None, self._open):
            stream.cancel()

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        for kind in ("unary_stream", "stream_stream"):
            if inspect.isasyncgenfunction(serve := getattr(handler, kind, None)):
                return handler._replace(**{kind: self._keep(serve)})
        return handler

    def _keep(self, serve: Any) -> Any:
        async def kept(request: Any, context: Any) -> None:
            task = asyncio.current_task()
            self._open.add(task)
            try:
                async with contextlib.aclosing(serve(request, context)) as replies:
                    async for reply in replies:
                        if not await was_written(context, reply):
                            return
            except asyncio.CancelledError:
                if not self._closing:
                    raise
                context.set_code(grpc.StatusCode.UNAVAILABLE)
                context.set_details("The service is restarting.")
            finally:
                self._open.discard(task)

        return kept
