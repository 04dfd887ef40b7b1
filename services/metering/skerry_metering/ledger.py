"""The arithmetic of the ledger: what a span costs, and how new versions move runs' totals."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

MICROS_PER_HOUR = 3_600_000_000
WHOLE_PPB = 10**9


@dataclass(frozen=True)
class Amount:
    cost_nanos: int = 0
    micros: int = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.cost_nanos + other.cost_nanos, self.micros + other.micros)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.cost_nanos - other.cost_nanos, self.micros - other.micros)


@dataclass(frozen=True)
class Span:
    id: str
    version: int
    start_time: datetime
    end_time: datetime | None
    end_estimated: bool
    rate_nanos: int
    share_ppb: int
    project: str
    user_name: str
    fleet: str
    instance_id: str
    run_id: str | None
    run_name: str

    def accrued(self, now: datetime) -> Amount:
        """All of a closed span; of an open one, the floored running total at `now`."""
        micros = max(0, ((self.end_time or now) - self.start_time) // timedelta(microseconds=1))
        cost = self.rate_nanos * self.share_ppb * micros // (WHOLE_PPB * MICROS_PER_HOUR)
        return Amount(cost, micros)


def newer_versions(stored: Mapping[str, Span], arriving: Iterable[Span]) -> list[Span]:
    """Of the arriving spans, the highest version of each that is news."""
    newest: dict[str, Span] = {}
    for span in arriving:
        known = newest.get(span.id) or stored.get(span.id)
        if known is None or span.version > known.version:
            newest[span.id] = span
    return list(newest.values())


def total_changes(
    stored: Mapping[str, Span], newer: Iterable[Span]
) -> dict[tuple[str, str], Amount]:
    """How totals move, by run and project. Totals hold closed spans; open ones accrue when read."""
    changes: dict[tuple[str, str], Amount] = defaultdict(Amount)
    for span in newer:
        old = stored.get(span.id)
        if old and old.run_id and old.end_time:
            changes[old.run_id, old.project] -= old.accrued(old.end_time)
        if span.run_id and span.end_time:
            changes[span.run_id, span.project] += span.accrued(span.end_time)
    return changes
