"""The socket that Envoy's `/readyz` dials. It listens while that Envoy is fit to get requests."""

import asyncio
import math
import time
from collections.abc import Callable
from pathlib import Path

from skerry_gateway.replicas.lease import Lease
from skerry_gateway.replicas.sharing import Phase
from skerry_gateway.traffic.routing import Routing

POLL_SECONDS = 0.1
# One host that cannot be reached, or one route that is refused, must not keep all the others out.
WARM_UP_SECONDS = 30


class Beacon:
    def __init__(self, path: Path, lease: Lease, routing: Routing) -> None:
        self._path = path
        self._lease = lease
        self._routing = routing

    async def warm_up(self) -> None:
        await wait_for(
            lambda: bool(self._lease.sharing.live) and self._routing.is_warm, WARM_UP_SECONDS
        )

    async def run(self) -> None:
        while True:
            await wait_for(self._has_envoy)
            await self.warm_up()
            if self._has_envoy():
                server = await asyncio.start_unix_server(_hang_up, self._path)
                try:
                    await wait_for(lambda: not self._has_envoy())
                finally:
                    server.close()

    def _has_envoy(self) -> bool:
        return self._routing.xds.connections > 0 and self._lease.phase is not Phase.LEFT


async def wait_for(condition: Callable[[], bool], seconds: float = math.inf) -> None:
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        await asyncio.sleep(POLL_SECONDS)


def _hang_up(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    writer.close()
