"""A bound on how many hosts do something costly at once."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class Turns:
    """One that overstays goes on but no longer counts, so that hung hosts cannot block the rest."""

    def __init__(self, count: int, seconds: float) -> None:
        self._seconds = seconds
        self._free = asyncio.Semaphore(count)

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._free.acquire()
        with contextlib.ExitStack() as turn:
            turn.callback(self._free.release)
            turn.callback(asyncio.get_running_loop().call_later(self._seconds, turn.close).cancel)
            yield
