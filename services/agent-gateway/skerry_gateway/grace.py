"""How long a host may be unreachable before its attempts are given up."""

import asyncio
import math
from collections.abc import Callable

TICK_SECONDS = 1.0


class Grace:
    """Counts ticks and reads no clock, so a gateway that was frozen has used up at most one."""

    def __init__(self, seconds: float, on_end: Callable[[], None]) -> None:
        self._ticks = max(1, math.ceil(seconds / TICK_SECONDS))
        self._tick_seconds = seconds / self._ticks
        self._on_end = on_end
        self._left = self._ticks
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_over(self) -> bool:
        return not self._left

    def begin(self) -> None:
        """Does nothing if it has begun."""
        if self._timer is None:
            self._await_tick()

    def reset(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._left = None, self._ticks

    def _await_tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)

    def _tick(self) -> None:
        self._left -= 1
        if self._left:
            self._await_tick()
        else:
            self._on_end()
