"""The outermost interceptor: it sees that streaming handlers end in good order."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import grpc

from skerry_chassis.errors import ApiError


async def was_written(context: Any, reply: object) -> bool:
    """False if the caller has left, which gRPC may otherwise log as a fault of ours."""
    try:
        await context.write(reply)
    except grpc.aio.InternalError:
        return False
    return True


class OpenStream:
    """Can be ended from outside, whether it waits for news or for its reader."""

    def __init__(self) -> None:
        self._task = asyncio.current_task()
        self.refusal: ApiError | None = None

    def end(self, refusal: ApiError) -> None:
        if self.refusal is None:
            self.refusal = refusal
            self.cancel()

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()


current_stream: ContextVar[OpenStream] = ContextVar("current_stream")


class StreamKeeper(grpc.aio.ServerInterceptor):
    """gRPC abandons a handler whose caller has left. This closes it, in the call's own task."""

    def __init__(self) -> None:
        self._open: set[OpenStream] = set()
        self._closing = False

    def end_all(self) -> None:
        """Tell callers to reconnect, since a stream would outlast any grace period."""
        self._closing = True
        for stream in self._open:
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
            self._open.add(stream := OpenStream())
            current_stream.set(stream)
            try:
                async with contextlib.aclosing(serve(request, context)) as replies:
                    async for reply in replies:
                        if not await was_written(context, reply):
                            return
            except asyncio.CancelledError:
                if refusal := stream.refusal:
                    context.set_code(refusal.code)
                    context.set_details(refusal.message)
                    context.set_trailing_metadata(refusal.trailers())
                elif self._closing:
                    context.set_code(grpc.StatusCode.UNAVAILABLE)
                    context.set_details("The service is restarting.")
                else:
                    raise
            finally:
                self._open.discard(stream)

        return kept
