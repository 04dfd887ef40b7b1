"""Following what Lambda has in stock, so that no launch is spent on what it has not."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Final, NoReturn

import httpx

from skerry_chassis.backends import BackendSettings
from skerry_chassis.clouds import LAMBDA_API, lambda_key, lambda_stock

LOOK_SECONDS: Final = 30.0
CALL_SECONDS: Final = 10.0
# After this long without news, a launch is the better way to find out.
STALE_SECONDS: Final = 300.0


class StockWatch:
    def __init__(
        self, backend: BackendSettings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        # Pairs of an instance type and a region. None while they are not known.
        self.in_stock: frozenset[tuple[str, str]] | None = None
        self.error = ""
        self.was_tried = False
        self._backend = backend
        self._clock = clock
        self._seen_time = 0.0

    async def run(self, changed: Callable[[], Awaitable[None]]) -> NoReturn:
        while True:
            await self.look()
            await changed()
            await asyncio.sleep(LOOK_SECONDS)

    async def look(self) -> None:
        try:
            async with asyncio.timeout(CALL_SECONDS):
                self.in_stock = await self._fetch()
            self.error, self._seen_time = "", self._clock()
        except (httpx.HTTPError, TimeoutError, ValueError) as error:
            cause = error if type(error) is ValueError else f"{type(error).__name__}."
            self.error = f"What Lambda has in stock could not be read. {cause}"
            if self._clock() - self._seen_time > STALE_SECONDS:
                self.in_stock = None
        self.was_tried = True

    async def _fetch(self) -> frozenset[tuple[str, str]]:
        if not (key := lambda_key(self._backend)):
            raise ValueError("It needs `api_key` in config.yml, or LAMBDA_API_KEY.")
        url = f"{self._backend.options.get('endpoint', LAMBDA_API)}/instance-types"
        async with httpx.AsyncClient(timeout=CALL_SECONDS) as client:
            reply = await client.get(url, headers={"Authorization": f"Bearer {key}"})
            if reply.status_code == httpx.codes.TOO_MANY_REQUESTS:  # Fleets shares the limit.
                await asyncio.sleep(1.5)
                reply = await client.send(reply.request)
        if reply.status_code != httpx.codes.OK:
            remedy = " Check `api_key`." if reply.status_code in (401, 403) else ""
            raise ValueError(f"It answered {reply.status_code}.{remedy}")
        return lambda_stock(reply.json())
