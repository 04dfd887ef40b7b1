"""The xDS server. Envoy shows no token, so it listens only on a private socket."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, Final

import grpc
import structlog

from skerry_chassis.streams import was_written
from skerry_gateway.traffic.discovery import CLUSTERS, ENDPOINTS, FILTERS, ROUTES, Discovery

log = structlog.get_logger()

_SERVICE: Final = "envoy.service.discovery.v3.AggregatedDiscoveryService"


async def import_packing() -> None:
    await asyncio.to_thread(importlib.import_module, "skerry_gateway.traffic.packing")


class Xds:
    def __init__(self, on_news: Callable[[], None]) -> None:
        self.wanted: dict[str, dict[str, bytes]] = {
            kind: {} for kind in (FILTERS, CLUSTERS, ENDPOINTS, ROUTES)
        }
        self.connections = 0
        self._on_news = on_news
        self._is_loaded = asyncio.Event()
        self._envoys: dict[Discovery, asyncio.Event] = {}

    async def serve(self, path: str, options: Sequence[tuple[str, object]]) -> None:
        server = grpc.aio.server(options=options)
        methods: Any = {
            "StreamAggregatedResources": grpc.stream_stream_rpc_method_handler(self._talk)
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, methods)])
        server.add_insecure_port(f"unix:{path}")
        await server.start()
        try:
            await asyncio.Event().wait()
        finally:
            await server.stop(None)

    def publish(self) -> None:
        """Until the first call, Envoy keeps what it has."""
        self._is_loaded.set()
        for has_work in self._envoys.values():
            has_work.set()

    def is_in_force(self, kind: str, name: str) -> bool:
        return bool(self._envoys) and all(one.is_in_force(kind, name) for one in self._envoys)

    def has_answered(self, kind: str, name: str) -> bool:
        return bool(self._envoys) and all(one.has_answered(kind, name) for one in self._envoys)

    @property
    def refusal(self) -> str:
        return next((why for one in self._envoys for why in one.refusals.values()), "")

    async def _talk(self, requests: AsyncIterator[bytes], context: Any) -> None:
        self.connections += 1
        try:
            await self._is_loaded.wait()
            await self._configure(requests, context)
        finally:
            self.connections -= 1

    async def _configure(self, requests: AsyncIterator[bytes], context: Any) -> None:
        from skerry_gateway.traffic import packing

        envoy, has_work = Discovery(self.wanted), asyncio.Event()

        async def answer() -> None:
            while True:
                await has_work.wait()
                has_work.clear()
                for response in list(envoy.responses()):
                    if not await was_written(context, packing.write_response(response)):
                        return

        self._envoys[envoy] = has_work
        writer = asyncio.create_task(answer())
        try:
            async for data in requests:
                envoy.hear(request := packing.read_request(data))
                if request.refusal is not None:
                    log.error("Envoy refused an update", kind=request.kind, cause=request.refusal)
                has_work.set()
                self._on_news()
        finally:
            del self._envoys[envoy]
            writer.cancel()
            await asyncio.gather(writer, return_exceptions=True)
