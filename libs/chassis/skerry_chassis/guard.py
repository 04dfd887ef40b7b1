"""The interceptor around every handler: it checks access, and turns errors into statuses."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.message import DecodeError

from skerry.common.v1 import access_pb2
from skerry_chassis.access import Access
from skerry_chassis.errors import ApiError, invalid
from skerry_chassis.outages import is_outage, report
from skerry_chassis.streams import current_stream

OPEN_TO_ALL = ("/grpc.health.", "/grpc.reflection.")
MAX_REQUEST_BYTES = 4 << 20


def access_rule(path: str) -> access_pb2.AccessRule:
    method = descriptor_pool.Default().FindMethodByName(path[1:].replace("/", "."))
    rule: access_pb2.AccessRule = method.GetOptions().Extensions[access_pb2.access]
    return rule


class Guard(grpc.aio.ServerInterceptor):
    def __init__(self, access: Access) -> None:
        self._access = access
        self._guarded: dict[str, Any] = {}

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        path = handler_call_details.method
        if path not in self._guarded:
            handler = await continuation(handler_call_details)
            if handler is None or path.startswith(OPEN_TO_ALL):
                return handler
            self._guarded[path] = self._guard(path, handler)
        return self._guarded[path]

    def _guard(self, path: str, handler: Any) -> Any:
        sides = (handler.request_streaming, handler.response_streaming)
        kind = "_".join("stream" if streaming else "unary" for streaming in sides)
        wrap = self._guard_stream if handler.response_streaming else self._guard_unary
        rule = access_rule(path)
        guarded = wrap(path, rule, getattr(handler, kind))
        read = partial(_read if rule.service else _read_from_user, handler.request_deserializer)
        return handler._replace(**{kind: guarded}, request_deserializer=read)

    def _guard_unary(self, path: str, rule: access_pb2.AccessRule, serve: Any) -> Any:
        async def guarded(request: Any, context: Any) -> Any:
            try:
                _check_readable(request)
                await self._access.admit_when_current(rule, _authorization(context), request)
                return await serve(request, context)
            except Exception as error:
                await _abort(context, path, error)

        return guarded

    def _guard_stream(self, path: str, rule: access_pb2.AccessRule, serve: Any) -> Any:
        async def guarded(request: Any, context: Any) -> AsyncIterator[Any]:
            try:
                _check_readable(request)
                authorization = _authorization(context)
                await self._access.admit_when_current(rule, authorization, request)
                # A stream must not outlive its caller's token or role.
                with self._access.watch(rule, authorization, request, current_stream.get().end):
                    async with contextlib.aclosing(serve(request, context)) as replies:
                        async for reply in replies:
                            # The watch's timer stands still while the machine sleeps.
                            self._access.admit(rule, authorization, request)
                            yield reply
            except Exception as error:
                await _abort(context, path, error)

        return guarded


def _read(deserialize: Callable[[bytes], Any], data: bytes) -> Any:
    # Raising here would reach the caller as UNKNOWN, with a traceback's last line.
    try:
        return deserialize(data)
    except DecodeError:
        return invalid(
            "request", "is not this call's message; check each field's type against the proto"
        )


def _read_from_user(deserialize: Callable[[bytes], Any], data: bytes) -> Any:
    if len(data) <= MAX_REQUEST_BYTES:
        return _read(deserialize, data)
    message = (
        f"The request has {len(data):,} bytes, and the limit is {MAX_REQUEST_BYTES >> 20} MiB. "
        "Send large data as `files`, which are uploaded in pieces."
    )
    return ApiError(grpc.StatusCode.RESOURCE_EXHAUSTED, "REQUEST_TOO_LARGE", message)


def _check_readable(request: Any) -> None:
    if isinstance(request, ApiError):
        raise request


def _authorization(context: Any) -> str:
    return next(
        (value for key, value in context.invocation_metadata() if key == "authorization"), ""
    )


async def _abort(
    context: "grpc.aio.ServicerContext[Any, Any]", path: str, error: Exception
) -> NoReturn:
    if not isinstance(error, ApiError):
        report(path, error)
        if is_outage(error):
            message = "A part of the server is not answering. Try again shortly."
            error = ApiError(grpc.StatusCode.UNAVAILABLE, "PART_UNAVAILABLE", message)
        else:
            message = "The server failed at this call. Its log has the details."
            error = ApiError(grpc.StatusCode.INTERNAL, "INTERNAL", message)
    await context.abort(error.code, error.message, error.trailers())
