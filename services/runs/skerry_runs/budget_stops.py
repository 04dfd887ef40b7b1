"""What budgets mean for runs: their events, and stopping work at the moment that one is spent."""

from collections.abc import Callable
from functools import partial

from sqlalchemy import bindparam, select

from skerry.metering.v1.budgets_pb2 import BUDGET_ACTION_STOP, Budget
from skerry_chassis.budgets import THRESHOLDS, Budgets, describe_spent
from skerry_chassis.database import Database
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_chassis.work import Batch
from skerry_runs import progress, store
from skerry_runs.model import Event, Queue
from skerry_runs.tables import attempts, events, runs

STOPS_IN_A_BATCH = 500

_HOLDING = (
    select(attempts.c.id, runs.c.user_name)
    .join(runs, runs.c.id == attempts.c.run_id)
    .where(
        runs.c.project == bindparam("project"),
        attempts.c.end_time.is_(None),
        attempts.c.instance_id.is_not(None),
        ~attempts.c.abort,
    )
)


def note_verdicts(tx: Transaction, before: Budgets, after: Budgets) -> None:
    known = {_term(one): one.percent_reached for one in before.every}
    news = [
        Event(utc_now(), one.project, None, "", None, None, _reached(one, percent), "")
        for one in after.every
        for percent in THRESHOLDS
        if known.get(_term(one), 0) < percent <= one.percent_reached
    ]
    tx.insert(events, [vars(event) for event in news])
    tx.wake(Queue.BUDGETS, "turn")


async def stop_the_spent(database: Database, current: Callable[[], Budgets], batch: Batch) -> None:
    """What is queued stays so. Fleets holds it back."""
    budgets, now = current(), utc_now()
    times = [budgets.next_turn(now)]
    for budget in budgets.spent(now, BUDGET_ACTION_STOP):
        holding = await database.execute(_HOLDING, {"project": budget.project})
        ids = [id_ for id_, user in holding if budget.spec.user in ("", user)]
        stop = partial(progress.stop_for_budget, why=f"Stopped. {describe_spent(budget)}")
        for start in range(0, len(ids), STOPS_IN_A_BATCH):
            tasks = await store.advance(database, ids[start : start + STOPS_IN_A_BATCH], stop)
            times += [one.attempt.abort_time for one in tasks if not one.attempt.abort]
    if turn := min(filter(None, times), default=None):
        batch.items[0].revisit((turn - utc_now()).total_seconds())


async def recheck(database: Database, budgets: Budgets) -> None:
    """After grants, one of which may have been made just before its budget ran out."""
    if budgets.spent(utc_now(), BUDGET_ACTION_STOP):
        async with database.transaction() as tx:
            tx.wake(Queue.BUDGETS, "turn")


def _term(budget: Budget) -> tuple[str, str, int]:
    return budget.project, budget.name, budget.period_start_time.seconds


def _reached(budget: Budget, percent: int) -> str:
    return f"Budget {budget.name} has reached {percent}% of its ${budget.spec.limit_usd}."
