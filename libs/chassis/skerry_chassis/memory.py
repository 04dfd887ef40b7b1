"""Remembering stored facts that never change, for as long as they are asked for."""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

# What nobody has asked for in this long, or at most twice that, is forgotten.
GENERATION_SECONDS = 60


class Memory(Generic[T]):
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._young: dict[str, T] = {}
        self._old: dict[str, T] = {}
        self._born = clock()

    async def recall(
        self, keys: Iterable[str], load: Callable[[list[str]], Awaitable[Mapping[str, T]]]
    ) -> dict[str, T]:
        """`load` is given the keys that are not known. Those that it leaves out stay unknown."""
        if self._clock() - self._born > GENERATION_SECONDS:
            self._young, self._old, self._born = {}, self._young, self._clock()
        found, unknown = {}, []
        for key in keys:
            if (fact := self._young.get(key) or self._old.get(key)) is None:
                unknown.append(key)
            else:
                found[key] = fact
        if unknown:
            found.update(await load(unknown))
        self._young.update(found)
        return found
