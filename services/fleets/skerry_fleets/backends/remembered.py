"""What a launch needs to know or have, which many launches can share for a while."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Remembered:
    """Those who ask at the same time share one try. A failure is not remembered."""

    def __init__(self, seconds: float = 600.0) -> None:
        self._seconds = seconds
        self._tries: dict[Hashable, tuple[float, asyncio.Future[Any]]] = {}

    async def get(self, key: Hashable, work_out: Callable[[], Awaitable[T]]) -> T:
        now = time.monotonic()
        self._tries = {
            known: (expiry, its)
            for known, (expiry, its) in self._tries.items()
            if not its.done() or (not _has_failed(its) and now < expiry)
        }
        if key not in self._tries:
            self._tries[key] = now + self._seconds, asyncio.ensure_future(work_out())
            self._tries[key][1].add_done_callback(_has_failed)  # Its callers may all have left.
        found: T = await asyncio.shield(self._tries[key][1])
        return found

    def forget(self) -> None:
        self._tries = {key: one for key, one in self._tries.items() if not one[1].done()}


def _has_failed(done: "asyncio.Future[Any]") -> bool:
    return done.cancelled() or done.exception() is not None
