"""The socket that Envoy's `/readyz` asks. It answers while that Envoy is fit to get requests."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn

from skerry_chassis.data_plane import READY_ANSWER, ROUTE_TABLE
from skerry_chassis.outages import report
from skerry_gateway.replicas.sharing import Phase
from skerry_gateway.replicas.siblings import Siblings
from skerry_gateway.traffic.discovery import ROUTES
from skerry_gateway.traffic.routing import Routing

POLL_SECONDS = 0.1
RETRY_SECONDS = 0.5
ASK_SECONDS = 5
# One host that cannot be reached, or one route that is refused, must not keep all the others out.
WARM_UP_SECONDS = 30


class Beacon:
    def __init__(
        self,
        path: Path,
        siblings: Siblings,
        routing: Routing,
        read_news: Callable[[], Awaitable[None]],
    ) -> None:
        self._path = path
        self._siblings = siblings
        self._routing = routing
        self._read_news = read_news
        self._is_warm = False
        self._absences_made_up = 0

    async def warm_up(self) -> None:
        await wait_for(lambda: self._has_joined() and self._routing.is_warm, WARM_UP_SECONDS)

    async def run(self) -> NoReturn:
        server = await asyncio.start_unix_server(self._answer, self._path)
        with contextlib.closing(server):
            while True:
                await wait_for(self._has_envoy)
                await self._make_up_for_absences()
                await self.warm_up()
                self._is_warm = True
                await wait_for(lambda: not self._has_envoy() or self._is_behind())
                self._is_warm = False

    def _has_joined(self) -> bool:
        """Until its first renewal, no rollout waits for it. A later lapse does not undo this."""
        return bool(self._siblings.lease.last_live)

    def _is_behind(self) -> bool:
        return self._siblings.lease.absences != self._absences_made_up

    async def _make_up_for_absences(self) -> None:
        """Hosts, services and tokens may have changed, and nobody waited for this Envoy."""
        if self._is_behind():
            self._absences_made_up = self._siblings.lease.absences
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(WARM_UP_SECONDS):
                    await self._catch_up()

    async def _catch_up(self) -> None:
        while True:
            try:
                return await self._read_news()
            except Exception as error:
                report("catching up", error)
            await asyncio.sleep(RETRY_SECONDS)

    def _has_envoy(self) -> bool:
        return self._routing.xds.connections > 0 and self._siblings.lease.phase is not Phase.LEFT

    async def _is_fit(self) -> bool:
        is_left_out = await self._siblings.have_gone_on_without_it()
        is_current = self._is_warm and self._has_joined() and not (is_left_out or self._is_behind())
        # However long the warm-up took, an Envoy with no routes would answer every request 404.
        return is_current and self._routing.xds.has_answered(ROUTES, ROUTE_TABLE)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """The kernel accepts connections for a process that hangs, so only a reply counts."""
        with contextlib.closing(writer), contextlib.suppress(OSError):
            async with asyncio.timeout(ASK_SECONDS):
                asked = await reader.read(1)
            if asked and await self._is_fit():
                writer.write(READY_ANSWER)
                async with asyncio.timeout(ASK_SECONDS):
                    await reader.read(1)


async def wait_for(condition: Callable[[], bool], seconds: float = math.inf) -> None:
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        await asyncio.sleep(POLL_SECONDS)
