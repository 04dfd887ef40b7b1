"""Allocations in a database that was restored from a backup.

Their jobs may have ended since, and their hosts have told that to the server that was backed up.
Each is in doubt until its host shows that it still has the attempt.
"""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select

from skerry.fleets.v1.internal_pb2 import AllocationUpdate
from skerry.gateway.v1.internal_pb2 import HostJournal
from skerry_chassis.database import Database
from skerry_fleets import store
from skerry_fleets.bookkeeping import UNKNOWN_SINCE_BACKUP, lose_attempt, note_freed
from skerry_fleets.model import AllocationPhase
from skerry_fleets.queues import tell_runs
from skerry_fleets.tables import HOLDING, allocations, doubts

_HOLDING = select(allocations.c.id).where(HOLDING)


async def doubt_the_held(database: Database, backup_time: datetime) -> list[str]:
    """Returns their IDs."""
    async with database.transaction() as tx:
        held = [id_ for (id_,) in await tx.execute(_HOLDING)]
        tx.insert_unknown(doubts, [{"allocation_id": id_, "since": backup_time} for id_ in held])
    return held


async def withdraw_the_waiting(database: Database) -> None:
    """Or the scheduler could book them before it hears that runs has interrupted them."""
    async with database.transaction() as tx:
        await store.lock_capacity(tx)
        for waiting in await store.waiting_allocations(tx):
            store.save_allocation(tx, waiting.advance(AllocationPhase.RELEASED))
            tell_runs(tx, AllocationUpdate(id=waiting.id, withdrawn=True))


async def resolve(database: Database, journals: Sequence[HostJournal]) -> None:
    """A host forgets an attempt only after its end, so one that it lacks holds nothing there."""
    hosts = [journal.instance_id for journal in journals]
    if not await store.doubts_on(database, hosts):
        return
    known = {id_ for journal in journals for id_ in journal.attempt_ids}
    why = f"{UNKNOWN_SINCE_BACKUP} Its host no longer has it."
    async with database.transaction() as tx:
        await store.lock_capacity(tx)
        doubted = await store.doubts_on(tx, hosts)
        tx.delete(doubts, [{"allocation_id": id_} for id_ in doubted])
        gone = await store.allocations_by_id(tx, list(doubted.keys() - known))
        for allocation in gone:
            lose_attempt(tx, allocation, why, doubted[allocation.id], release=True)
        await note_freed(tx, list({one.instance_id for one in gone if one.instance_id}))
