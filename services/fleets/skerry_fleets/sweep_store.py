"""The SQL of sweeps."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from sqlalchemy import bindparam, select

from skerry_chassis.bulk import among
from skerry_chassis.ids import is_id
from skerry_chassis.transaction import Transaction
from skerry_fleets.model import InstancePhase
from skerry_fleets.tables import fleets, instances, orphans

_PHASES = select(instances.c.id, instances.c.phase).where(among(instances.c.id, "ids"))
_WATCHED = select(orphans.c.machine_id, orphans.c.since).where(
    orphans.c.backend == bindparam("backend")
)
_LIVE_FLEETS = select(fleets.c.id).where(fleets.c.delete_time.is_(None))


async def live_fleet_ids(tx: Transaction) -> frozenset[str]:
    return frozenset(id_ for (id_,) in await tx.execute(_LIVE_FLEETS))


async def records_of(tx: Transaction, machine_ids: Iterable[str]) -> dict[str, bool]:
    """For each machine that has a record, whether that has ended."""
    rows = await tx.execute(_PHASES, {"ids": list(filter(is_id, machine_ids))})
    return {id_: phase == InstancePhase.TERMINATED for id_, phase in rows}


async def watched_orphans(tx: Transaction, backend: str) -> dict[str, datetime]:
    return {row[0]: row[1] for row in await tx.execute(_WATCHED, {"backend": backend})}


def watch_orphans(
    tx: Transaction, backend: str, old: Mapping[str, datetime], new: Mapping[str, datetime]
) -> None:
    tx.delete(orphans, [{"backend": backend, "machine_id": id_} for id_ in old.keys() - new.keys()])
    changed = new.items() - old.items()
    tx.upsert(
        orphans, [{"backend": backend, "machine_id": id_, "since": time} for id_, time in changed]
    )
