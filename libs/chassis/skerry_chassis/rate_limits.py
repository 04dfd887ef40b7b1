"""How many calls a token may make to one replica."""

import math
import time
from collections.abc import Callable, Container
from datetime import timedelta

import grpc

from skerry_chassis.errors import ApiError
from skerry_chassis.settings import setting

DEFAULT_CALLS_A_SECOND = 2000
# A token that has been quiet may spend this many seconds' calls at once.
BURST_SECONDS = 2
SLOWEST = 0.01


def parse_rate(text: str) -> float | None:
    if text.strip().lower() == "off":
        return None
    try:
        if SLOWEST <= (rate := float(text)) < math.inf:
            return rate
    except ValueError:
        pass
    raise ValueError(f"write a number of calls a second, at least {SLOWEST}, or `off`")


class RateLimits:
    """A bucket for each token. Only valid ones get here, so the policy bounds their number."""

    def __init__(self, rate: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate = rate
        self._clock = clock
        # By token ID, the calls that it had left, and when.
        self._buckets: dict[str, tuple[float, float]] = {}

    @classmethod
    def from_environment(cls) -> "RateLimits":
        return cls(setting("SKERRY_TOKEN_RATE_LIMIT", parse_rate, str(DEFAULT_CALLS_A_SECOND)))

    def spend(self, token_id: str) -> None:
        """Count a call, or raise if it is one too many. A refused call costs nothing."""
        if self._rate is None:
            return
        now, full = self._clock(), max(1, self._rate * BURST_SECONDS)
        left, then = self._buckets.get(token_id, (full, now))
        left = min(full, left + (now - then) * self._rate)
        if left < 1:
            raise _too_many(self._rate, (1 - left) / self._rate)
        self._buckets[token_id] = (left - 1, now)

    def keep_only(self, token_ids: Container[str]) -> None:
        self._buckets = {key: its for key, its in self._buckets.items() if key in token_ids}


def _too_many(rate: float, seconds: float) -> ApiError:
    message = (
        f"This token is over its limit of {rate:g} calls a second. "
        "Slow down, or ask the server's operator to raise `token_rate_limit`."
    )
    delay = timedelta(milliseconds=math.ceil(seconds * 1000))
    return ApiError(grpc.StatusCode.RESOURCE_EXHAUSTED, "RATE_LIMITED", message, retry_after=delay)
