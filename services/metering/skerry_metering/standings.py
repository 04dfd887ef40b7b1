"""How a budget stands, and when that will next change by itself."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import NamedTuple

from skerry.metering.v1.budgets_pb2 import Budget, BudgetSpec
from skerry.money import format_usd, parse_usd
from skerry_chassis.budgets import THRESHOLDS
from skerry_chassis.charging import MICROSECOND, WHOLE_PPB, cost_nanos
from skerry_chassis.times import to_timestamp
from skerry_metering.ledger import Span
from skerry_metering.periods import Period, calendar_period


class Spending(NamedTuple):
    """Closed spans' cost on one day: of a user's runs, or with no user, of all instances."""

    user: str
    day: date
    cost_nanos: int


class _Outlook:
    """What open spans cost in a period. A minimum or a step is spent as soon as it has begun."""

    def __init__(self, spans: Sequence[Span], period: Period, now: datetime) -> None:
        self._period, self._now = period, now
        self._rounded = [one for one in spans if one.minimum_micros or one.step_micros]
        plain = [one for one in spans if not (one.minimum_micros or one.step_micros)]
        self._plain_hourly = sum(one.hourly_nanos for one in plain)
        self._plain = sum(
            part.cost_nanos for one in plain for part in one.slices(period.start, now)
        )
        self._before = sum(one.accrued(period.start).cost_nanos for one in self._rounded)
        self.minimum_ends = [
            one.start_time + one.minimum_micros * MICROSECOND for one in self._rounded
        ]
        pairs = zip(self._rounded, self.minimum_ends, strict=True)
        self.hourly_nanos = self._plain_hourly + sum(
            one.hourly_nanos for one, end in pairs if end <= now
        )

    def committed(self, at: datetime) -> int:
        further = cost_nanos(self._plain_hourly, WHOLE_PPB, (at - self._now) // MICROSECOND)
        return (
            self._plain + further + sum(one.billed_by(at) for one in self._rounded) - self._before
        )

    def reaches(self, nanos: int) -> datetime | None:
        """When they have cost so much, if that is within the period."""
        now, left = self._now, (self._period.end - self._now) // MICROSECOND
        if self.committed(now) >= nanos:
            return now
        if self.committed(now + (left - 1) * MICROSECOND) < nanos:
            return None
        return now + MICROSECOND * bisect_left(
            range(left), nanos, key=lambda micros: self.committed(now + micros * MICROSECOND)
        )


def standing(
    project: str, spec: BudgetSpec, closed: Iterable[Spending], open_: Sequence[Span], now: datetime
) -> tuple[Budget, datetime]:
    """Also when it reaches its next threshold, or else begins anew."""
    period, limit = calendar_period(spec.period, now), parse_usd(spec.limit_usd)
    accruing = [span for span in open_ if (span.user_name if span.run_id else "") == spec.user]
    outlook = _Outlook(accruing, period, now)
    earlier = sum(
        one.cost_nanos for one in closed if one.user == spec.user and one.day >= period.start.date()
    )
    spent = earlier + outlook.committed(now)

    def reaches(percent: int) -> datetime | None:
        return outlook.reaches(-(-limit * percent // 100) - earlier)

    times = {percent: time for percent in THRESHOLDS if (time := reaches(percent))}
    budget = Budget(
        name=spec.name,
        project=project,
        spec=spec,
        time=to_timestamp(now),
        period_start_time=to_timestamp(period.start),
        period_end_time=to_timestamp(period.end),
        spent_usd=format_usd(spent),
        left_usd=format_usd(max(0, limit - spent)),
        hourly_usd=format_usd(outlook.hourly_nanos),
        exhaust_time=to_timestamp(times.get(100)),
        percent_reached=max((percent for percent, time in times.items() if time == now), default=0),
    )
    return budget, min(
        time for time in (*times.values(), *outlook.minimum_ends, period.end) if time > now
    )
