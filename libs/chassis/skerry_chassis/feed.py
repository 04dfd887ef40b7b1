"""The sending end of a stream on which a lower service tells its caller what it knows."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Generic, TypeVar

from skerry.common.v1.internal_pb2 import Ack

M = TypeVar("M")

DELIVERY_SECONDS = 30


class Feed(Generic[M]):
    """Each batch goes to one of the connected consumers, which acknowledges after its commit."""

    def __init__(self) -> None:
        self._offers: asyncio.Queue[tuple[M, asyncio.Future[None]]] = asyncio.Queue(maxsize=1)
        self.has_consumer = asyncio.Event()
        self._consumers = 0

    async def deliver(self, batch: M) -> None:
        """Return once the batch is acknowledged. After any error it must be sent again."""
        acknowledged: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(DELIVERY_SECONDS):
                await self._offers.put((batch, acknowledged))
                await acknowledged
        except TimeoutError:
            raise TimeoutError("no consumer acknowledged the batch") from None

    async def serve(self, acks: AsyncIterator[Ack]) -> AsyncGenerator[M, None]:
        self._consumers += 1
        self.has_consumer.set()
        try:
            async with contextlib.aclosing(self._offer_to(acks)) as batches:
                async for batch in batches:
                    yield batch
        finally:
            self._consumers -= 1
            if not self._consumers:
                self.has_consumer.clear()

    async def _offer_to(self, acks: AsyncIterator[Ack]) -> AsyncGenerator[M, None]:
        while True:
            batch, acknowledged = await self._offers.get()
            if acknowledged.cancelled():
                continue
            try:
                yield batch
                if await anext(acks, None) is None:
                    return
                if not acknowledged.cancelled():
                    acknowledged.set_result(None)
            finally:
                if not acknowledged.done():
                    acknowledged.set_exception(ConnectionError("the consumer went away"))
