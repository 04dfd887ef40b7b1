"""Lets a change wait until the services that follow a stream have taken it in."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

# A follower that hangs delays a change's reply by this much, and catches up later.
ADOPTION_SECONDS = 2


class Followers:
    """A position is any number that grows with each change, such as a version or a time."""

    def __init__(self) -> None:
        self._positions: dict[object, float] = {}
        self._progress = asyncio.Event()

    @contextlib.contextmanager
    def following(self) -> Iterator[Callable[[float], None]]:
        """Gives the function with which one follower notes how far it has come."""
        follower = object()

        def reached(position: float) -> None:
            self._positions[follower] = position
            self._wake()

        reached(0)
        try:
            yield reached
        finally:
            del self._positions[follower]
            self._wake()

    async def wait_for(self, position: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ADOPTION_SECONDS):
                while any(reached < position for reached in self._positions.values()):
                    await self._progress.wait()

    def _wake(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()
