"""How budgets stand, with an injected clock."""

from datetime import UTC, date, datetime

import pytest

from skerry.metering.v1 import budgets_pb2 as api
from skerry_chassis.budgets import Budgets, as_of
from skerry_chassis.charging import MICROSECOND
from skerry_chassis.ids import new_id
from skerry_metering.periods import calendar_period
from skerry_metering.standings import Spending, standing
from tests.metering.spans import HOUR, NOON, host, span


def daily(limit, **fields):
    stated = {"period": api.BUDGET_PERIOD_DAY, "action": api.BUDGET_ACTION_BLOCK, **fields}
    return api.BudgetSpec(name="daily", limit_usd=limit, **stated)


@pytest.mark.parametrize(
    ("kind", "start", "end"),
    [
        (api.BUDGET_PERIOD_DAY, (2028, 2, 29), (2028, 3, 1)),
        (api.BUDGET_PERIOD_WEEK, (2028, 2, 28), (2028, 3, 6)),
        (api.BUDGET_PERIOD_MONTH, (2028, 2, 1), (2028, 3, 1)),
    ],
)
def test_periods_follow_the_calendar(kind, start, end):
    period = calendar_period(kind, datetime(2028, 2, 29, 23, 59, tzinfo=UTC))
    assert (period.start.date(), period.end.date()) == (date(*start), date(*end))


def test_it_runs_out_at_the_moment_that_its_rate_gives_and_begins_anew_with_its_period():
    closed = [Spending("", NOON.date(), 4 * 10**9), Spending("", date(2025, 12, 31), 10**12)]
    budget, next_change = standing("main", daily("40"), closed, [host()], NOON + HOUR)
    budgets, spent_at, midnight = Budgets([budget]), NOON + 4.5 * HOUR, NOON + 12 * HOUR

    assert (budget.spent_usd, budget.left_usd, budget.percent_reached) == ("12.00", "28.00", 0)
    assert (next_change, budgets.next_turn(NOON + HOUR)) == (NOON + 2 * HOUR, spent_at)
    assert as_of(budget, NOON + 2 * HOUR).left_usd == "20.00"
    assert budgets.obstacle("main", "ann", spent_at - MICROSECOND) == ""
    assert "Budget daily has spent its $40" in budgets.obstacle("main", "ann", spent_at)
    assert budgets.obstacle("other", "ann", spent_at) == ""
    assert budgets.obstacle("main", "ann", spent_at, api.BUDGET_ACTION_STOP) == ""
    assert (budgets.next_turn(spent_at), budgets.obstacle("main", "", midnight)) == (midnight, "")


def test_a_users_budget_covers_their_runs_and_no_idle_time():
    accruing = [host(), span(new_id(), user_name="ann"), span(new_id(), user_name="bob")]
    budget, _ = standing("main", daily("2", user="ann"), [], accruing, now := NOON + 2 * HOUR)

    assert (budget.spent_usd, budget.hourly_usd, budget.percent_reached) == ("2.00", "1.00", 100)
    held = [bool(Budgets([budget]).obstacle("main", user, now)) for user in ("ann", "bob", "")]
    assert held == [True, False, False]


def test_a_billing_minimum_or_step_is_spent_as_soon_as_it_begins():
    hourly = host(minimum_micros=2 * 3600 * 10**6, step_micros=3600 * 10**6)

    budget, next_change = standing("main", daily("32"), [], [hourly], NOON + HOUR / 2)

    assert (budget.spent_usd, budget.hourly_usd, budget.percent_reached) == ("16.00", "0.00", 50)
    assert budget.exhaust_time.ToDatetime(UTC) == NOON + 3 * HOUR + MICROSECOND
    assert next_change == NOON + 2 * HOUR


def test_a_warning_holds_nothing_back():
    budget, _ = standing("main", daily("0", action=api.BUDGET_ACTION_WARN), [], [], NOON)
    assert (budget.percent_reached, Budgets([budget]).obstacle("main", "", NOON)) == (100, "")
