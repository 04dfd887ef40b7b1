"""A service's load over its window, from samples of Envoy's counts."""

import math
from collections import deque
from typing import NamedTuple

from skerry.gateway.v1.routes_pb2 import Load
from skerry_gateway.traffic.figures import Counts


class _Sample(NamedTuple):
    time: float
    requests: int
    request_seconds: float


class Window:
    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque()
        self._first_time: float | None = None
        self._touch_time = -math.inf
        self._last: tuple[float, Counts] | None = None

    def add(self, now: float, counts: Counts) -> None:
        if self._last:
            then, before = self._last
            # A lower total is that of an Envoy that has been restarted.
            new = counts.total - before.total if counts.total >= before.total else counts.total
            self._samples.append(_Sample(now, new, counts.active * min(now - then, 2)))
        else:
            self._first_time = now
        self._last = now, counts

    def touch(self, now: float) -> None:
        """A request is known of that Envoy's next count may be too early or too late for."""
        self._touch_time = now

    def load(self, now: float, seconds: float) -> Load:
        while self._samples and self._samples[0].time <= now - seconds:
            self._samples.popleft()
        requests = sum(one.requests for one in self._samples)
        busy = sum(one.request_seconds for one in self._samples)
        return Load(
            rps=_rounded(requests / seconds),
            concurrency=_rounded(busy / seconds),
            in_use=bool(requests or busy) or now - self._touch_time < seconds,
            partial=self._first_time is None or now - self._first_time < seconds,
        )


def _rounded(amount: float) -> float:
    return float(f"{amount:.3g}")
