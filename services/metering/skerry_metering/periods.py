"""Periods of time, and the whole days in them. All is in UTC, and ends are exclusive."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from skerry.metering.v1.budgets_pb2 import BUDGET_PERIOD_DAY, BUDGET_PERIOD_WEEK
from skerry_chassis.charging import MICROSECOND
from skerry_metering.ledger import DAY, midnight


@dataclass(frozen=True)
class Period:
    start: datetime
    end: datetime

    @property
    def days_touched(self) -> tuple[date, date]:
        return self.start.date(), (self.end - MICROSECOND).date() + DAY

    @property
    def whole_days(self) -> tuple[date, date]:
        first = (self.start - MICROSECOND).date() + DAY
        return first, max(first, self.end.date())

    @property
    def edges(self) -> list["Period"]:
        """What is left beside the whole days. Each lies within one day."""
        first, last = map(midnight, self.whole_days)
        parts = Period(self.start, min(first, self.end)), Period(last, self.end)
        return [part for part in parts if part.start < part.end]

    def of_day(self, day: date) -> "Period":
        return Period(max(self.start, midnight(day)), min(self.end, midnight(day) + DAY))


def calendar_period(kind: int, now: datetime) -> Period:
    """The day, the week or else the month that `now` is in."""
    today = midnight(now.date())
    if kind == BUDGET_PERIOD_DAY:
        return Period(today, today + DAY)
    if kind == BUDGET_PERIOD_WEEK:
        monday = today - timedelta(days=today.weekday())
        return Period(monday, monday + timedelta(days=7))
    first = today.replace(day=1)
    return Period(first, (first + timedelta(days=31)).replace(day=1))
