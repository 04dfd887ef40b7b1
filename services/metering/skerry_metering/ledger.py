"""The arithmetic of the ledger: what a span costs, in all and day by day."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from skerry_chassis.charging import MICROSECOND, WHOLE_PPB, cost_nanos

DAY = timedelta(days=1)


@dataclass(slots=True)
class Amount:
    cost_nanos: int = 0
    micros: int = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.cost_nanos + other.cost_nanos, self.micros + other.micros)


class Slice(NamedTuple):
    """The part of a span that lies in one day."""

    day: date
    start_time: datetime
    end_time: datetime
    cost_nanos: int

    @property
    def micros(self) -> int:
        return (self.end_time - self.start_time) // MICROSECOND


class Span(NamedTuple):
    id: str
    version: int
    start_time: datetime
    end_time: datetime | None
    end_estimated: bool
    # A later version changes nothing from here on.
    rate_nanos: int
    share_ppb: int
    project: str
    user_name: str
    fleet: str
    instance_id: str
    run_id: str | None
    run_name: str
    backend: str = ""
    region: str = ""
    instance: str = ""
    gpu_model: str = ""
    gpu_count: int = 0
    tags: str = ""  # As JSON with sorted keys, or empty.
    # An instance is paid for at least this long, and in whole steps of this long.
    minimum_micros: int = 0
    step_micros: int = 0

    @property
    def hourly_nanos(self) -> int:
        return self.rate_nanos * self.share_ppb // WHOLE_PPB

    def accrued(self, now: datetime) -> Amount:
        """All of a closed span; of an open one, the floored running total at `now`."""
        micros = max(0, ((self.end_time or now) - self.start_time) // MICROSECOND)
        billed = self._billed(micros) if self.end_time else micros
        return Amount(cost_nanos(self.rate_nanos, self.share_ppb, billed), micros)

    def billed_by(self, end: datetime) -> int:
        """What it would cost if it ended then."""
        micros = max(0, (end - self.start_time) // MICROSECOND)
        return cost_nanos(self.rate_nanos, self.share_ppb, self._billed(micros))

    def slices(self, start: datetime | None, end: datetime) -> Iterator[Slice]:
        """Its parts in a period. What billing adds to an instance falls in its last moment."""
        first = max(self.start_time, start or self.start_time)
        last = min(max(self.start_time, self.end_time or end), end)
        is_a_moment = self.end_time is not None and self.end_time <= self.start_time == first < end
        if first >= last and not is_a_moment:
            return
        before = self._running_total(first)
        while True:
            day = first.astimezone(UTC).date()
            edge = min(last, midnight(day) + DAY)
            is_its_end = self.end_time is not None and edge >= self.end_time
            total = self.accrued(edge).cost_nanos if is_its_end else self._running_total(edge)
            yield Slice(day, first, edge, total - before)
            if edge >= last:
                return
            first, before = edge, total

    def _billed(self, micros: int) -> int:
        least = max(micros, self.minimum_micros)
        return least + -least % (self.step_micros or 1)

    def _running_total(self, at: datetime) -> int:
        return cost_nanos(self.rate_nanos, self.share_ppb, (at - self.start_time) // MICROSECOND)


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def newer_versions(stored: Mapping[str, Span], arriving: Iterable[Span]) -> list[Span]:
    """Of the arriving spans, the highest version of each that is news."""
    newest: dict[str, Span] = {}
    for span in arriving:
        known = newest.get(span.id) or stored.get(span.id)
        if known is None or span.version > known.version:
            newest[span.id] = span
    return list(newest.values())
