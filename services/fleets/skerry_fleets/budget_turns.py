"""Waking the scheduler and the reaper at the moment that a budget runs out or begins anew."""

from collections.abc import Callable

from skerry.metering.v1.budgets_pb2 import BUDGET_ACTION_STOP
from skerry_chassis.budgets import Budgets
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_chassis.work import Batch
from skerry_fleets import store
from skerry_fleets.queues import BUDGETS, REAPER, wake_scheduler


def note_verdicts(tx: Transaction, before: Budgets, after: Budgets) -> None:
    tx.wake(BUDGETS, "turn")


async def take_turn(current: Callable[[], Budgets], batch: Batch) -> None:
    budgets, now = current(), utc_now()
    projects = {one.project for one in budgets.spent(now, BUDGET_ACTION_STOP)}
    async with batch.transaction() as tx:
        wake_scheduler(tx)
        fleets, _ = await store.fleets_of_projects(tx, projects)
        for fleet in fleets:
            tx.wake(REAPER, fleet.id)
        if turn := budgets.next_turn(now):
            batch.items[0].revisit((turn - now).total_seconds())
