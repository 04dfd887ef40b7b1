"""Calling another service, with the service credential, deadlines and retries."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

import grpc

from skerry.common.v1.internal_pb2 import Ack
from skerry_chassis.discovery import Replicas
from skerry_chassis.listening import is_socket
from skerry_chassis.mutual_tls import INTERNAL_NAME, MutualTls
from skerry_chassis.outages import keep_running
from skerry_chassis.telemetry import client_tracing

Reply = TypeVar("Reply")
Watch: TypeAlias = "grpc.aio.StreamStreamMultiCallable[Ack, Reply]"
Commit = Callable[[Reply], Awaitable[None]]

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
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{}], "retryPolicy": _RETRIES}],
}
_OPTIONS: list[tuple[str, object]] = [
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 300),
    ("grpc.enable_http_proxy", 0),
]
# A machine that vanishes closes no connection, so both ends ask whether the other is there.
KEEPALIVE: list[tuple[str, object]] = [
    ("grpc.keepalive_time_ms", 3000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 4000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
]
_OVER_A_NETWORK = [
    *KEEPALIVE,
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.min_reconnect_backoff_ms", 3000),  # Despite its name, how long connecting may take.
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


class _Channel:
    """Unary calls go to any replica. A stream is opened on the channel that its caller gives."""

    def __init__(self, balanced: grpc.aio.Channel) -> None:
        self._balanced = balanced

    def __getattr__(self, name: str) -> Any:
        return getattr(self._balanced, name)

    async def __aenter__(self) -> "_Channel":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._balanced.close()

    def stream_stream(self, *method: Any, **codecs: Any) -> Any:
        return lambda on, **options: on.stream_stream(*method, **codecs)(**options)


class Peer:
    def __init__(self, address: str, service_token: str, tls: MutualTls | None = None) -> None:
        self._replicas = Replicas.parse(address)
        self._credential = ("authorization", f"Bearer {service_token}")
        self._tls = tls
        interceptors = [_CallDefaults(self._credential), *client_tracing()]
        self._balanced = self._dial(self._replicas.target, interceptors)
        self.channel = cast(grpc.aio.Channel, _Channel(self._balanced))

    async def consume(
        self, activity: str, method: "Watch[Reply]", commit: Commit[Reply]
    ) -> NoReturn:
        """Take batches from every replica's `Feed`, and acknowledge each once it is committed."""
        streams: dict[str, asyncio.Task[NoReturn]] = {}

        async def follow(target: str) -> NoReturn:
            async with self._dial(target) as channel:
                await keep_running(activity, partial(self._take, channel, method, commit))

        async with asyncio.TaskGroup() as tasks:
            async for targets in self._replicas.changes():
                for target in streams.keys() - targets:
                    streams.pop(target).cancel()
                for target in targets - streams.keys():
                    streams[target] = tasks.create_task(follow(target))
        raise AssertionError("the search for replicas never ends")

    async def consume_one(
        self, activity: str, method: "Watch[Reply]", commit: Commit[Reply]
    ) -> NoReturn:
        """For a state that any replica can tell, and that several would tell out of order."""
        await keep_running(activity, partial(self._take, self._balanced, method, commit))

    async def _take(self, channel: grpc.aio.Channel, method: Any, commit: Commit[Reply]) -> None:
        call = method(on=channel, metadata=(self._credential,), wait_for_ready=True)
        try:
            async for batch in call:
                await commit(batch)
                await _acknowledge(call)
        finally:
            call.cancel()

    def _dial(
        self, target: str, interceptors: Sequence[grpc.aio.ClientInterceptor] = ()
    ) -> grpc.aio.Channel:
        options = _OPTIONS if is_socket(target) else [*_OPTIONS, *_OVER_A_NETWORK]
        if self._tls is None:
            return grpc.aio.insecure_channel(target, options, interceptors=interceptors)
        options = [*options, ("grpc.ssl_target_name_override", INTERNAL_NAME)]
        credentials = self._tls.for_client()
        return grpc.aio.secure_channel(target, credentials, options, interceptors=interceptors)


async def _acknowledge(call: "grpc.aio.StreamStreamCall[Ack, Any]") -> None:
    try:
        if not call.done():
            await call.write(Ack())
    except grpc.aio.AioRpcError:
        # gRPC calls a write to a lost connection INTERNAL, and drops the stream's own status.
        raise ConnectionError("the stream ended before its batch was acknowledged") from None
