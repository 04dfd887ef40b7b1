"""Turning concurrent calls into batches. A batch is what has piled up."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Generic, NoReturn, TypeVar

import grpc
from google.protobuf.message import Message

from skerry_chassis.errors import ApiError
from skerry_chassis.outages import is_outage

In = TypeVar("In")
Out = TypeVar("Out")
M = TypeVar("M", bound=Message)

MAX_WAITING = 10_000
CALL_BYTES = 2 * 2**20


def in_calls(messages: Iterable[M]) -> Iterator[list[M]]:
    """Split a batch where it would be too large for one call."""
    part: list[M] = []
    room = CALL_BYTES
    for message in messages:
        size = message.ByteSize()
        if part and size > room:
            yield part
            part, room = [], CALL_BYTES
        part.append(message)
        room -= size
    if part:
        yield part


class Batcher(Generic[In, Out]):
    """`handle` returns one result or error for each item. A batch's weights sum to `capacity`."""

    def __init__(
        self, handle: Callable[[list[In]], Awaitable[Sequence[Out | Exception]]], capacity: int
    ) -> None:
        self._handle = handle
        self._capacity = capacity
        self._waiting: deque[tuple[In, int, asyncio.Future[Out]]] = deque()
        self._has_work = asyncio.Event()

    async def submit(self, item: In, weight: int = 1) -> Out:
        if len(self._waiting) >= MAX_WAITING:
            message = "The server has too many calls waiting. Try again shortly."
            raise ApiError(grpc.StatusCode.RESOURCE_EXHAUSTED, "OVERLOADED", message)
        result: asyncio.Future[Out] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, weight, result))
        self._has_work.set()
        return await result

    async def run(self, spacing_seconds: float = 0) -> NoReturn:
        """What nobody is waiting for can be left to pile up between batches that are not full."""
        while True:
            await self._has_work.wait()
            if batch := self._take():
                is_full = bool(self._waiting)
                await self._settle(batch)
                if spacing_seconds and not is_full:
                    await asyncio.sleep(spacing_seconds)
            else:
                self._has_work.clear()

    def _take(self) -> list[tuple[In, asyncio.Future[Out]]]:
        batch: list[tuple[In, asyncio.Future[Out]]] = []
        room = self._capacity
        while self._waiting and (not batch or self._waiting[0][1] <= room):
            item, weight, result = self._waiting.popleft()
            if not result.cancelled():
                batch.append((item, result))
                room -= weight
        return batch

    async def _settle(self, batch: list[tuple[In, asyncio.Future[Out]]]) -> None:
        try:
            outcomes = await self._handle([item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1 and not is_outage(error):
                for entry in batch:  # One bad item must not fail the others.
                    await self._settle([entry])
                return
            outcomes = [error] * len(batch)
        for (_, result), outcome in zip(batch, outcomes, strict=True):
            if result.cancelled():
                continue
            if isinstance(outcome, Exception):
                result.set_exception(outcome)
            else:
                result.set_result(outcome)
