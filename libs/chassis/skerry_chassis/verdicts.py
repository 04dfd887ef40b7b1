"""Following metering's word on the budgets, and keeping the last, so as to start without it."""

from collections.abc import Callable
from typing import NoReturn

from sqlalchemy import Boolean, Column, LargeBinary, MetaData, Table, select

from skerry.metering.v1.internal_pb2 import Verdicts
from skerry.metering.v1.internal_pb2_grpc import LedgerServiceStub
from skerry_chassis.budgets import Budgets
from skerry_chassis.database import Database
from skerry_chassis.peers import Peer
from skerry_chassis.tables import required
from skerry_chassis.transaction import Transaction

# Given what was stored and what has come, it adds what follows to the transaction.
OnChange = Callable[[Transaction, Budgets, Budgets], None]


def verdicts_table(metadata: MetaData) -> Table:
    """It has one row, from the first, which replicas lock in turn."""
    key = Column("singleton", Boolean, primary_key=True)
    return Table("verdicts", metadata, key, required("packed", LargeBinary))


class BudgetFollower:
    def __init__(self, database: Database, table: Table, on_change: OnChange) -> None:
        self._database = database
        self._table = table
        self._stored = select(table.c.packed).with_for_update()
        self._on_change = on_change
        self._budgets = Budgets()

    def current(self) -> Budgets:
        return self._budgets

    async def restore(self) -> None:
        ((packed,),) = await self._database.execute(self._stored)
        self._budgets = Budgets(Verdicts.FromString(packed).budgets)

    async def follow(self, metering: Peer) -> NoReturn:
        await metering.consume_one(
            "budgets", LedgerServiceStub(metering.channel).WatchBudgets, self.adopt
        )

    async def adopt(self, verdicts: Verdicts) -> None:
        # First, so that the workers which this wakes go by it.
        self._budgets = Budgets(verdicts.budgets)
        async with self._database.transaction() as tx:
            ((packed,),) = await tx.execute(self._stored)
            if (before := Verdicts.FromString(packed)) != verdicts:
                tx.update(
                    self._table, [{"singleton": True, "packed": verdicts.SerializeToString()}]
                )
            # Also when another replica stored it: this one may have taken the work that it woke.
            self._on_change(tx, Budgets(before.budgets), self._budgets)
