"""Keys that need attention, each at most once, oldest first."""

import asyncio
from itertools import islice


class Backlog:
    def __init__(self) -> None:
        self._keys: dict[str, None] = {}
        self._has_keys = asyncio.Event()

    def add(self, key: str) -> None:
        self._keys[key] = None
        self._has_keys.set()

    async def take(self, limit: int) -> list[str]:
        """Wait for a key, and return what has piled up."""
        await self._has_keys.wait()
        keys = list(islice(self._keys, limit))
        for key in keys:
            del self._keys[key]
        if not self._keys:
            self._has_keys.clear()
        return keys
