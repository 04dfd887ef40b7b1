"""Allocations in a database that was restored from a backup.

Their jobs may have ended since, and their hosts have told that to the server that was backed up.
Each is in doubt until its host shows that it still has the attempt.
"""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from skerry.fleets.v1.internal_pb2 import AllocationUpdate
from skerry_chassis.database import Database
from skerry_fleets import store
from skerry_fleets.model import LOCAL, AllocationPhase
from skerry_fleets.queues import tell_runs
from skerry_fleets.tables import HOLDING, LIVE, allocations, doubts, fleets, instances

_HOLDING = select(allocations.c.id).where(HOLDING)
_OFFERS = (
    select(instances.c.packed_offer)
    .select_from(instances.join(fleets))
    .where(LIVE, fleets.c.name != LOCAL)
)


@dataclass(frozen=True)
class HostCounts:
    own: int
    rented: int


async def count_hosts(database: Database) -> HostCounts:
    rented = [bool(offer) for (offer,) in await database.execute(_OFFERS)]
    return HostCounts(own=rented.count(False), rented=rented.count(True))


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
