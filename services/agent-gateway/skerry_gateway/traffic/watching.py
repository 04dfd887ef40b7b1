"""Watching Envoy's figures: for services' load, and for leaving replicas' last requests."""

import asyncio
import contextlib
import time
from typing import Final, NoReturn

from skerry.gateway.v1.routes_pb2 import Endpoint
from skerry_chassis.outages import keep_running
from skerry_gateway.traffic.clusters import host_name
from skerry_gateway.traffic.destination import Destination, Standing
from skerry_gateway.traffic.figures import Figures
from skerry_gateway.traffic.routing import Routing

SAMPLE_SECONDS: Final = 1.0
# Two looks this far apart cannot both miss a request that was about to be sent.
FIRST_LOOK_SECONDS: Final = 0.05
LAST_LOOK_SECONDS: Final = 0.5


class Watcher:
    """While no service scales and no replica is leaving, it does nothing."""

    def __init__(self, routing: Routing, figures: Figures) -> None:
        self._routing = routing
        self._figures = figures
        self._next_sample = 0.0
        self._next_look = 0.0
        self._pause = FIRST_LOOK_SECONDS

    async def run(self) -> NoReturn:
        await keep_running("Envoy's figures", self._watch)

    async def _watch(self) -> NoReturn:
        routing = self._routing
        while True:
            routing.has_changed.clear()
            times = []
            if any(one.route.window_seconds for one in routing.services.values()):
                if time.monotonic() >= self._next_sample:
                    await self._sample()
                times.append(self._next_sample)
            if leaving := self._leaving():
                if time.monotonic() >= self._next_look:
                    await self._look(leaving)
                times.append(self._next_look)
            else:
                self._pause = FIRST_LOOK_SECONDS
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(times) - time.monotonic() if times else None):
                    await routing.has_changed.wait()

    async def _sample(self) -> None:
        counts, now = await self._figures.requests(), time.monotonic()
        self._next_sample = now + SAMPLE_SECONDS
        for run_id, service in self._routing.services.items():
            if (seconds := service.route.window_seconds) and run_id in counts:
                service.window.add(now, counts[run_id])
                if (load := service.window.load(now, seconds)) != service.load:
                    service.load = load
                    self._routing.unreported.add(run_id)

    def _leaving(self) -> list[tuple[Destination, Endpoint]]:
        return [
            (service, endpoint)
            for run_id, service in self._routing.services.items()
            for endpoint in service.route.endpoints
            if endpoint.leaving
            and service.standings.get(endpoint.attempt_id) is not Standing.DRAINED
            and self._routing.is_in_force(run_id)
        ]

    async def _look(self, leaving: list[tuple[Destination, Endpoint]]) -> None:
        busy = await self._figures.busy_hosts({service.route.run_id for service, _ in leaving})
        self._pause = min(LAST_LOOK_SECONDS, self._pause * 1.2)
        for service, endpoint in leaving:
            run_id, name = service.route.run_id, endpoint.attempt_id
            address = self._routing.tunnels.address(endpoint.instance_id, name, endpoint.port)
            if (run_id, host_name(address)) in busy or (
                service.holder and service.holder.passing[address]
            ):
                service.quiet.discard(name)
            elif name in service.quiet:
                service.quiet.discard(name)
                service.standings[name] = Standing.DRAINED
                self._routing.unreported.add(run_id)
            else:
                service.quiet.add(name)
                self._pause = FIRST_LOOK_SECONDS
        self._next_look = time.monotonic() + self._pause
