"""The SQL of fleets."""

from collections.abc import Sequence

from sqlalchemy import BigInteger, bindparam, cast, func, select, text, true

from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.statements import Rows
from skerry_chassis.transaction import Transaction
from skerry_fleets.model import Allocation, Fleet, Host, Instance, Size
from skerry_fleets.tables import allocations, fleets, instances

Reader = Database | Transaction

# Phases are written out, since the planner cannot match a parameter to a partial index.
_HELD = (
    select(
        cast(func.coalesce(func.sum(allocations.c.cpu_milli), 0), BigInteger),
        cast(func.coalesce(func.sum(allocations.c.memory_bytes), 0), BigInteger),
        func.count(),
    )
    .where(allocations.c.instance_id == instances.c.id, text("allocations.phase = 'held'"))
    .lateral()
)
_HOSTS = (
    select(fleets, instances, _HELD)
    .select_from(fleets.join(instances).join(_HELD, true()))
    .order_by(instances.c.name)
)
_LIVE_HOSTS = _HOSTS.where(text("instances.phase <> 'terminated'"))
_HOSTS_OF_PROJECTS = _LIVE_HOSTS.where(among(fleets.c.project, "projects"))
_HOSTS_OF_FLEETS = _LIVE_HOSTS.where(among(fleets.c.id, "ids"))
_HOSTS_BY_ID = _HOSTS.where(among(instances.c.id, "ids"))

_TAKE_TURN = select(func.pg_advisory_xact_lock(func.hashtext("skerry:capacity")))
_AWAITING_RELEASES = text("""
    SELECT EXISTS (SELECT FROM allocations WHERE phase = 'waiting'),
        ARRAY(SELECT CAST(id AS text) FROM instances WHERE phase = 'draining')
""")
_WAITING = select(allocations).where(text("phase = 'waiting'"))
_ALLOCATIONS_BY_ID = select(allocations).where(among(allocations.c.id, "ids"))

_FLEETS = select(fleets).where(
    fleets.c.project == bindparam("project"), fleets.c.delete_time.is_(None)
)
_FLEET_BY_NAME = _FLEETS.where(fleets.c.name == bindparam("name"))
_FLEET_PAGE = (
    _FLEETS.where(fleets.c.name > bindparam("after"))
    .order_by(fleets.c.name)
    .limit(bindparam("size"))
)


async def lock_capacity(tx: Transaction) -> None:
    """Take this first in every transaction that reads instances or allocations to change them."""
    await tx.execute(_TAKE_TURN)


async def hosts_of_projects(reader: Reader, projects: set[str]) -> list[Host]:
    return _hosts(await reader.execute(_HOSTS_OF_PROJECTS, {"projects": list(projects)}))


async def hosts_of_fleets(reader: Reader, fleet_ids: Sequence[str]) -> list[Host]:
    return _hosts(await reader.execute(_HOSTS_OF_FLEETS, {"ids": fleet_ids}))


async def hosts_by_id(reader: Reader, instance_ids: Sequence[str]) -> list[Host]:
    if not instance_ids:
        return []
    return _hosts(await reader.execute(_HOSTS_BY_ID, {"ids": instance_ids}))


def _hosts(rows: Rows) -> list[Host]:
    split = len(fleets.c)
    return [
        Host(Fleet(*row[:split]), Instance(*row[split:-3]), Size(*row[-3:-1]), row[-1])
        for row in rows
    ]


async def awaiting_releases(tx: Transaction) -> tuple[bool, list[str]]:
    """Whether any request waits, and which instances are draining."""
    ((any_waiting, draining),) = await tx.execute(_AWAITING_RELEASES)
    return any_waiting, draining


async def waiting_allocations(tx: Transaction) -> list[Allocation]:
    return [Allocation(*row) for row in await tx.execute(_WAITING)]


async def allocations_by_id(reader: Reader, ids: Sequence[str]) -> list[Allocation]:
    if not ids:
        return []
    return [Allocation(*row) for row in await reader.execute(_ALLOCATIONS_BY_ID, {"ids": ids})]


def add_unknown_allocations(tx: Transaction, new: Sequence[Allocation]) -> None:
    tx.insert_unknown(allocations, [vars(one) for one in sorted(new, key=lambda one: one.id)])


def save_allocations(tx: Transaction, changed: Sequence[Allocation]) -> None:
    tx.update(allocations, [vars(one) for one in changed])


def add_instance(tx: Transaction, instance: Instance) -> None:
    tx.insert(instances, [vars(instance)])


def save_instances(tx: Transaction, changed: Sequence[Instance]) -> None:
    tx.update(instances, [vars(one) for one in changed])


def add_fleet(tx: Transaction, fleet: Fleet) -> None:
    tx.insert(fleets, [vars(fleet)])


def save_fleet(tx: Transaction, fleet: Fleet) -> None:
    tx.update(fleets, [vars(fleet)])


async def find_fleet(reader: Reader, project: str, name: str) -> Fleet | None:
    rows = await reader.execute(_FLEET_BY_NAME, {"project": project, "name": name})
    return Fleet(*rows[0]) if rows else None


async def list_fleets(reader: Reader, project: str, after: str, size: int) -> list[Fleet]:
    rows = await reader.execute(_FLEET_PAGE, {"project": project, "after": after, "size": size})
    return [Fleet(*row) for row in rows]
