"""What a service measures. Until it is told to serve metrics, measuring does nothing."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from skerry_chassis.database import Database

CALL_SECONDS: Final = (0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)
WAIT_SECONDS: Final = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 180, 600, 1800, 3600, 14400)

DECLARED: Final[list["Meter"]] = []


class Meter:
    """A counter of this process's own, or with buckets a histogram. Declare it on import."""

    def __init__(
        self, name: str, meaning: str, labels: Sequence[str], buckets: Sequence[float] = ()
    ) -> None:
        self.name = name
        self.meaning = meaning
        self.labels = labels
        self.buckets = buckets
        self.recorder: Any = None
        DECLARED.append(self)

    def expect(self, *labels: str) -> None:
        """Begin a series at zero, since Prometheus sees no increase in a first sample."""
        if self.recorder:
            self.recorder.labels(*labels)

    def count(self, *labels: str) -> None:
        if self.recorder:
            self.recorder.labels(*labels).inc()

    def observe(self, value: float, *labels: str) -> None:
        if self.recorder:
            self.recorder.labels(*labels).observe(max(0.0, value))


@dataclass
class Gauge:
    """A figure from the database, which every replica of the service repeats."""

    name: str
    meaning: str
    labels: Sequence[str]
    values: dict[tuple[str, ...], float] = field(default_factory=lambda: defaultdict(float))

    def add(self, value: float, *labels: str) -> None:
        self.values[labels] += value


# Called only when the service is scraped.
Census = Callable[[Database], Awaitable[Sequence[Gauge]]]
