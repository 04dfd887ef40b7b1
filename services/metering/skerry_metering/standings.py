"""How a budget stands, and when that will next change by itself."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import NamedTuple

from skerry.metering.v1.budgets_pb2 import Budget, BudgetSpec
from skerry.money import format_usd, parse_usd
from skerry_chassis.budgets import THRESHOLDS
from skerry_chassis.charging import MICROS_PER_HOUR, MICROSECOND
from skerry_chassis.times import to_timestamp
from skerry_metering.ledger import Span
from skerry_metering.periods import calendar_period


class Spending(NamedTuple):
    """Closed spans' cost on one day: of a user's runs, or with no user, of all instances."""

    user: str
    day: date
    cost_nanos: int


def standing(
    project: str, spec: BudgetSpec, closed: Iterable[Spending], open_: Sequence[Span], now: datetime
) -> tuple[Budget, datetime]:
    """Also when it reaches its next threshold, or else begins anew."""
    period, limit = calendar_period(spec.period, now), parse_usd(spec.limit_usd)
    accruing = [span for span in open_ if (span.user_name if span.run_id else "") == spec.user]
    hourly = sum(span.hourly_nanos for span in accruing)
    spent = sum(
        one.cost_nanos for one in closed if one.user == spec.user and one.day >= period.start.date()
    )
    spent += sum(part.cost_nanos for span in accruing for part in span.slices(period.start, now))

    def reaches(percent: int) -> datetime | None:
        lacking = -(-limit * percent // 100) - spent
        if lacking <= 0:
            return now
        micros = -(-lacking * MICROS_PER_HOUR // hourly) if hourly else None
        is_in_period = micros is not None and micros < (period.end - now) // MICROSECOND
        return now + micros * MICROSECOND if micros and is_in_period else None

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
        hourly_usd=format_usd(hourly),
        exhaust_time=to_timestamp(times.get(100)),
        percent_reached=max((percent for percent, time in times.items() if time == now), default=0),
    )
    return budget, min((time for time in times.values() if time > now), default=period.end)
