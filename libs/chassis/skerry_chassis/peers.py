"""Calling another service, with the service credential, deadlines and retries."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar

import grpc

from skerry.common.v1.stream_pb2 import Ack
from skerry_chassis.outages import keep_running
from skerry_chassis.telemetry import client_tracing

Reply = TypeVar("Reply")

DEADLINE_SECONDS = 20
MAX_MESSAGE_BYTES = 16 * 2**20

# Every internal call is safe to repeat.
_RETRIES = {
    "maxAttempts": 3,
    "initialBackoff": "0.02s",
    "maxBackoff": "0.5s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
_OPTIONS = [
    (
        "grpc.service_config",
        json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": _RETRIES}]}),
    ),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 300),
    ("grpc.enable_http_proxy", 0),
]


class _CallDefaults(grpc.aio.UnaryUnaryClientInterceptor):
    """Unless a call says otherwise, it waits for a restarting service until its deadline."""

    def __init__(self, credential: tuple[str, str]) -> None:
        self._credential = credential

    async def intercept_unary_unary(
        self, continuation: Any, client_call_details: grpc.aio.ClientCallDetails, request: Any
    ) -> Any:
        given = client_call_details
        details = grpc.aio.ClientCallDetails(
            method=given.method,
            timeout=given.timeout or DEADLINE_SECONDS,
            metadata=grpc.aio.Metadata(self._credential, *(given.metadata or ())),
            credentials=given.credentials,
            wait_for_ready=given.wait_for_ready is not False,
        )
        return await continuation(details, request)


class Peer:
    def __init__(self, address: str, service_token: str) -> None:
        self._credential = ("authorization", f"Bearer {service_token}")
        self.channel = grpc.aio.insecure_channel(
            address, _OPTIONS, interceptors=[_CallDefaults(self._credential), *client_tracing()]
        )

    async def consume(
        self,
        activity: str,
        method: "grpc.aio.StreamStreamMultiCallable[Ack, Reply]",
        commit: Callable[[Reply], Awaitable[None]],
    ) -> NoReturn:
        """Take batches from the peer's `Feed`, and acknowledge each once it is committed."""

        async def stream() -> None:
            call = method(metadata=(self._credential,), wait_for_ready=True)
            try:
                async for batch in call:
                    await commit(batch)
                    await _acknowledge(call)
            finally:
                call.cancel()

        await keep_running(activity, stream)


async def _acknowledge(call: "grpc.aio.StreamStreamCall[Ack, Any]") -> None:
    try:
        if not call.done():
            await call.write(Ack())
    except grpc.aio.AioRpcError:
        # gRPC calls a write to a lost connection INTERNAL, and drops the stream's own status.
        raise ConnectionError("the stream ended before its batch was acknowledged") from None
