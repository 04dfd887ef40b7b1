"""Keeping to a provider's rate limits."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime

from skerry_chassis.times import utc_now
from skerry_fleets.backends.protocol import NotYet

LONGEST_WAIT_SECONDS = 15.0


class Pace:
    """A token bucket whose callers are served in order."""

    def __init__(
        self, per_second: float, burst: int = 1, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._interval = 1 / per_second
        self._credit = (burst - 1) * self._interval
        self._clock = clock
        self._next_turn = float("-inf")

    def reserve(self) -> float:
        """Take a turn, and return the seconds until it comes."""
        now = self._clock()
        turn = max(self._next_turn, now - self._credit)
        if turn - now > LONGEST_WAIT_SECONDS:
            raise NotYet("It waits for its provider's rate limit.", timedelta(seconds=turn - now))
        self._next_turn = turn + self._interval
        return max(0.0, turn - now)

    async def turn(self) -> None:
        await asyncio.sleep(self.reserve())


def retry_after(header: str | None) -> timedelta | None:
    """A `Retry-After` header is a number of seconds, or a date."""
    with contextlib.suppress(ValueError, OverflowError):
        if header and header.strip().replace(".", "", 1).isdecimal():
            return timedelta(seconds=float(header))
        if header:
            date = parsedate_to_datetime(header)
            return max(timedelta(0), date.replace(tzinfo=date.tzinfo or UTC) - utc_now())
    return None
