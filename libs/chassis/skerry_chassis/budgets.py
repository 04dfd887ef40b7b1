"""What metering's last word on the budgets means now. It holds while metering is down."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from skerry.metering.v1.budgets_pb2 import BUDGET_ACTION_BLOCK, Budget
from skerry.money import format_usd, parse_usd
from skerry_chassis.charging import MICROSECOND, WHOLE_PPB, cost_nanos
from skerry_chassis.times import from_timestamp

THRESHOLDS = (50, 80, 100)


@dataclass(frozen=True)
class Budgets:
    every: Sequence[Budget] = ()

    def covering(self, project: str, user: str) -> list[Budget]:
        """With no user, only those of the whole project."""
        return [one for one in self.every if one.project == project and one.spec.user in ("", user)]

    def spent(self, now: datetime, action: int) -> list[Budget]:
        """Those that have run out, and whose action is this or a stronger one."""
        return [one for one in self.every if one.spec.action >= action and _is_spent(one, now)]

    def obstacle(
        self, project: str, user: str, now: datetime, action: int = BUDGET_ACTION_BLOCK
    ) -> str:
        """Which budget holds their work back, in words, if any does."""
        spent = Budgets(self.covering(project, user)).spent(now, action) if self.every else []
        return next(map(describe_spent, spent), "")

    def next_turn(self, now: datetime) -> datetime | None:
        """When one next runs out or begins anew."""
        return min((time for time in self._turns() if time > now), default=None)

    def _turns(self) -> Iterator[datetime]:
        for one in self.every:
            if one.HasField("exhaust_time"):
                yield from map(from_timestamp, (one.exhaust_time, one.period_end_time))


def describe_spent(budget: Budget) -> str:
    return (
        f"Budget {budget.name} has spent its ${budget.spec.limit_usd}. Raise its `limit`, or wait "
        f"for its new period on {from_timestamp(budget.period_end_time):%Y-%m-%d}."
    )


def as_of(budget: Budget, now: datetime) -> Budget:
    """As it stands if its rate has held."""
    later = Budget()
    later.CopyFrom(budget)
    micros = max(0, (now - from_timestamp(budget.time)) // MICROSECOND)
    spent = parse_usd(budget.spent_usd) + cost_nanos(
        parse_usd(budget.hourly_usd), WHOLE_PPB, micros
    )
    later.time.FromDatetime(now)
    later.spent_usd = format_usd(spent)
    later.left_usd = format_usd(max(0, parse_usd(budget.spec.limit_usd) - spent))
    return later


def _is_spent(budget: Budget, now: datetime) -> bool:
    if not budget.HasField("exhaust_time") or now >= from_timestamp(budget.period_end_time):
        return False
    return budget.percent_reached >= 100 or from_timestamp(budget.exhaust_time) <= now
