"""Running a service: its database, its gRPC server and its background tasks, until SIGTERM."""

import asyncio
import gc
import itertools
import sys
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, cast

import grpc
import structlog
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from skerry_chassis import mutual_tls
from skerry_chassis.abandoned import end_abandoned_transactions
from skerry_chassis.access import Access
from skerry_chassis.call_metrics import CallMetrics
from skerry_chassis.database import Database
from skerry_chassis.guard import Guard
from skerry_chassis.listening import is_socket, listen
from skerry_chassis.metrics import Census
from skerry_chassis.migration import migrate
from skerry_chassis.outages import backoff, is_outage, keep_running, report
from skerry_chassis.peers import KEEPALIVE, MAX_MESSAGE_BYTES, Peer
from skerry_chassis.sealing import Sealer, WrongKey
from skerry_chassis.settings import Settings, StartupError, optional_address, setting
from skerry_chassis.stopping import cancel_for_good, stop_at_signal
from skerry_chassis.streams import StreamKeeper
from skerry_chassis.telemetry import configure_logging, exporting_traces, server_tracing
from skerry_chassis.work_metrics import count_work

log = structlog.get_logger()

GRACE_SECONDS = 2
MAX_CONCURRENT_CALLS = 20_000
# A caller looks for new replicas only when it connects anew. Open calls and streams go on.
RECONNECTION = ("grpc.max_connection_age_ms", 30_000)
# Room for the traces of a full batch, which a peer may send even if this service exports none.
MAX_METADATA_BYTES = 128 * 1024


class Service:
    """What the chassis hands to a service's `assemble`, which adds servicers and tasks to it."""

    def __init__(self, schema: str, settings: Settings) -> None:
        self.settings = settings
        # Only one that is reached over a network can have other replicas.
        self.is_replica = not is_socket(settings.listen)
        self.tls = mutual_tls.configured()
        self.database = Database(settings.database_url, schema)
        self.sealer = Sealer(settings.encryption_key)
        self.access = Access(self.database, settings.service_token)
        self._streams = StreamKeeper()
        self._monitored_at = optional_address("SKERRY_TELEMETRY_LISTEN")
        self.censuses: list[Census] = [count_work]
        self.server = grpc.aio.server(
            interceptors=[
                *([CallMetrics()] if self._monitored_at else []),
                self._streams,
                *server_tracing(settings.service_token),
                Guard(self.access),
            ],
            maximum_concurrent_rpcs=MAX_CONCURRENT_CALLS,
            options=[
                ("grpc.so_reuseport", 0),  # Else two servers share a port without a word.
                ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
                ("grpc.max_metadata_size", MAX_METADATA_BYTES),
                *([*KEEPALIVE, RECONNECTION] if self.is_replica else ()),
            ],
        )
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        self._peers: dict[str, Peer] = {}
        self._background: list[Coroutine[Any, Any, Any]] = []
        # It is not called healthy until all of the first are done. The second run at SIGTERM.
        self.before_ready: list[Callable[[], Awaitable[object]]] = [self.access.has_policy.wait]
        self.before_stop: list[Callable[[], Awaitable[object]]] = []

    def dial(self, address: str) -> Peer:
        return Peer(address, self.settings.service_token, self.tls)

    def peer(self, address_setting: str) -> Peer:
        if address_setting not in self._peers:
            self._peers[address_setting] = setting(address_setting, self.dial)
        return self._peers[address_setting]

    def background(self, *tasks: Coroutine[Any, Any, Any]) -> None:
        """Run these while the service serves. One that fails ends the process."""
        self._background.extend(tasks)

    def follow_policy(self) -> None:
        self.background(self.access.follow(self.peer("SKERRY_GATEWAY_ADDRESS")))

    async def be_monitored(self, name: str) -> None:
        """This comes first, so that one that waits for PostgreSQL is seen to be alive."""
        await self._health.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
        if self._monitored_at:
            from skerry_chassis.http_pages import close_at_end
            from skerry_chassis.monitor import Monitor
            from skerry_chassis.prometheus import Exposition

            metrics = Exposition(name, self.database.separate_pool(connections=1), self.censuses)
            server = await Monitor(metrics, self._is_ready).on_port(*self._monitored_at)
            self.background(close_at_end(server))

    async def prepare(self, revisions: Path) -> None:
        """Wait for PostgreSQL, and bring the schema up to date."""
        for failures in itertools.count():
            try:
                await migrate(self.database, revisions)
                await self.access.restore()
            except Exception as error:
                if not is_outage(error):
                    raise
                if failures % 50 == 10:
                    report("connecting to PostgreSQL", error)
                await asyncio.sleep(backoff(failures, longest=0.2))
            else:
                return

    async def serve(self, stop: asyncio.Event) -> None:
        await self._health.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
        listen(self.server, self.settings.listen, self.tls)
        await self.server.start()
        signals = self.database.signals
        self.background(keep_running("signals", signals.relay), self._become_ready())
        if self.is_replica:
            self.background(signals.watch_replicas(), end_abandoned_transactions(self.database))
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(task) for task in self._background]
            await stop.wait()
            await self._drain()
            await cancel_for_good(tasks)
        if self.is_replica:
            await signals.bid_farewell()
        for peer in self._peers.values():
            await peer.channel.close()
        await self.database.close()

    async def _is_ready(self) -> bool:
        reply = await self._health.Check(health_pb2.HealthCheckRequest(), cast(Any, None))
        return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)

    async def _become_ready(self) -> None:
        for step in self.before_ready:
            await step()
        await self._health.set("", health_pb2.HealthCheckResponse.SERVING)
        log.info("serving", address=self.settings.listen)

    async def _drain(self) -> None:
        log.info("stopping")
        await self._health.enter_graceful_shutdown()
        for step in self.before_stop:
            await step()
        self._streams.end_all()
        await self.server.stop(GRACE_SECONDS)


Assemble = Callable[[Service], Awaitable[None]]


def run_service(name: str, schema: str, revisions: Path, assemble: Assemble) -> None:
    async def main() -> None:
        service = Service(schema, Settings.from_environment())
        await service.be_monitored(name)
        await service.prepare(revisions)
        await assemble(service)
        stop = stop_at_signal()
        gc.set_threshold(10_000)
        gc.freeze()  # What start-up made lives on, so later collections need not visit it.
        await service.serve(stop)

    try:
        configure_logging(name)
        with exporting_traces(name):
            uvloop.run(main())
    except (StartupError, WrongKey) as error:
        sys.exit(f"{name} cannot start: {error}")
