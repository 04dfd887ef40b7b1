"""The SQL of fleets."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import BigInteger, any_, bindparam, cast, func, select, text, true

from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.ids import is_id, is_name
from skerry_chassis.records import from_row
from skerry_chassis.statements import Rows
from skerry_chassis.transaction import Transaction
from skerry_fleets import host_changes
from skerry_fleets.host_changes import Moment
from skerry_fleets.model import Allocation, Fleet, Host, Instance
from skerry_fleets.tables import (
    HOLDING,
    LIVE,
    LIVE_AND_OWN,
    WAITING,
    allocations,
    doubts,
    fleet_requests,
    fleets,
    gpu_holds,
    instances,
)
from skerry_spec.fitting import Size

Reader = Database | Transaction

_HELD = (
    select(
        cast(func.coalesce(func.sum(allocations.c.cpu_milli), 0), BigInteger),
        cast(func.coalesce(func.sum(allocations.c.memory_bytes), 0), BigInteger),
        func.count(),
        func.array_agg(allocations.c.port).filter(text("port > 0")),
    )
    .where(allocations.c.instance_id == instances.c.id, HOLDING)
    .lateral()
)
_HELD_GPUS = select(func.array_agg(gpu_holds.c.gpu_id)).where(
    gpu_holds.c.instance_id == instances.c.id
)
_HOSTS = (
    select(fleets, instances, _HELD, _HELD_GPUS.scalar_subquery())
    .select_from(fleets.join(instances).join(_HELD, true()))
    .order_by(func.length(instances.c.name), instances.c.name)
)
_HOSTS_OF_PROJECTS = _HOSTS.where(
    LIVE, among(fleets.c.project, "keys"), fleets.c.delete_time.is_(None)
)
_HOSTS_CHANGED = _HOSTS.where(
    instances.c.id == any_(func.array(host_changes.SINCE.scalar_subquery()))
).order_by(None)
_HOSTS_OF_FLEETS = _HOSTS.where(LIVE, among(fleets.c.id, "keys"))
_HOSTS_AT = _HOSTS.where(LIVE_AND_OWN, among(instances.c.address, "keys"))
_LIVE_HOSTS = _HOSTS.where(LIVE)
_RENTED_HOSTS = _HOSTS.where(LIVE, text("packed_offer <> ''"))
_WASTED_HOSTS = _HOSTS.where(
    text("""
        instances.phase IN ('draining', 'terminating', 'deleting', 'terminated')
        AND packed_facts <> ''
        AND rented_for IN (SELECT id FROM allocations WHERE phase = 'waiting')
    """)
)
_HOSTS_BY_ID = _HOSTS.where(among(instances.c.id, "keys"))

_TAKE_TURN = select(func.pg_advisory_xact_lock(func.hashtext("skerry:capacity")))
_NOTE_JOB_ENDS = text("""
    WITH rested AS (
        UPDATE instances SET idle_since = :now
        WHERE id = ANY(CAST(:ids AS uuid[])) AND packed_offer <> '' RETURNING fleet_id
    )
    SELECT EXISTS (SELECT FROM allocations WHERE phase = 'waiting'),
        ARRAY(
            SELECT CAST(id AS text) FROM instances
            WHERE id = ANY(CAST(:ids AS uuid[])) AND phase = 'draining'
        ),
        ARRAY(SELECT CAST(fleet_id AS text) FROM rested)
""")
_ANY_WAITING = select(select(allocations.c.id).where(WAITING).exists())
_WAITING = select(allocations).where(WAITING)
_ALLOCATIONS_BY_ID = select(allocations).where(among(allocations.c.id, "keys"))
_ALLOCATIONS_ON = select(allocations).where(HOLDING, among(allocations.c.instance_id, "keys"))
_DOUBTS_ON = select(doubts).where(
    doubts.c.allocation_id == allocations.c.id, among(allocations.c.instance_id, "keys"), HOLDING
)
_SPREAD = (
    select(allocations.c.spread_key, allocations.c.instance_id, func.count())
    .where(HOLDING, among(allocations.c.spread_key, "keys"))
    .group_by(allocations.c.spread_key, allocations.c.instance_id)
)

_FLEETS = select(fleets).where(
    fleets.c.project == bindparam("project"), fleets.c.delete_time.is_(None)
)
_FLEETS_OF_PROJECTS = (
    select(fleets, *host_changes.NOW)
    .where(among(fleets.c.project, "keys"), fleets.c.delete_time.is_(None))
    .order_by(fleets.c.name)
)
_FLEETS_WANTING = select(fleets).where(
    text("""
        delete_time IS NULL AND NOT deleting AND (owed > 0 OR message <> '' OR min_nodes > 0 AND
            min_nodes > (
                SELECT count(*) FROM instances WHERE fleet_id = fleets.id AND phase <> 'terminated'
                    AND phase NOT IN ('draining', 'terminating', 'deleting')
            ))
    """)
)
_FLEET_BY_NAME = _FLEETS.where(fleets.c.name == bindparam("name"))
_FLEET_BY_ID = select(fleets).where(fleets.c.id == bindparam("id"))
_FLEET_PAGE = (
    _FLEETS.where(fleets.c.name > bindparam("after"))
    .order_by(fleets.c.name)
    .limit(bindparam("size"))
)
_DELETE_EMPTIED = text("""
    UPDATE fleets SET delete_time = now()
    WHERE id = ANY(CAST(:ids AS uuid[])) AND deleting AND delete_time IS NULL
        AND NOT EXISTS (SELECT FROM instances WHERE fleet_id = fleets.id AND phase <> 'terminated')
    RETURNING id
""")
_REQUEST = select(fleet_requests.c.fleet_id, fleet_requests.c.digest).where(
    fleet_requests.c.project == bindparam("project"),
    fleet_requests.c.request_id == bindparam("request_id"),
)


async def lock_capacity(tx: Transaction) -> None:
    """Take this first in every transaction that reads what it is going to change."""
    await tx.execute(_TAKE_TURN)


async def hosts_of_projects(reader: Reader, projects: set[str]) -> list[Host]:
    return _hosts(await reader.execute(_HOSTS_OF_PROJECTS, {"keys": list(projects)}))


async def hosts_changed(reader: Reader, horizon: int) -> list[Host]:
    """Of any project, and also those that have been terminated."""
    return _hosts(await reader.execute(_HOSTS_CHANGED, {"horizon": horizon}))


async def hosts_of_fleets(reader: Reader, fleet_ids: Sequence[str]) -> list[Host]:
    return _hosts(await reader.execute(_HOSTS_OF_FLEETS, {"keys": fleet_ids}))


async def hosts_at(reader: Reader, addresses: Sequence[str]) -> list[Host]:
    return _hosts(await reader.execute(_HOSTS_AT, {"keys": addresses}))


async def hosts_by_id(reader: Reader, instance_ids: Sequence[str]) -> list[Host]:
    return _hosts(await reader.execute(_HOSTS_BY_ID, {"keys": instance_ids}))


async def live_hosts(reader: Reader) -> list[Host]:
    return _hosts(await reader.execute(_LIVE_HOSTS))


async def rented_hosts(reader: Reader) -> list[Host]:
    return _hosts(await reader.execute(_RENTED_HOSTS))


async def wasted_hosts(reader: Reader) -> list[Host]:
    """Those that came up and were given back while the request that they were for still waits."""
    return _hosts(await reader.execute(_WASTED_HOSTS))


def _hosts(rows: Rows) -> list[Host]:
    split, hosts = len(fleets.c), []
    for *columns, cpu_milli, memory_bytes, job_count, ports, gpu_ids in rows:
        gpus = frozenset(gpu_ids or ())
        held = Size(cpu_milli, memory_bytes, len(gpus))
        hosts.append(
            Host(
                from_row(Fleet, columns[:split]),
                from_row(Instance, columns[split:]),
                held,
                gpus,
                job_count,
                frozenset(ports or ()),
            )
        )
    return hosts


def add_instance(tx: Transaction, instance: Instance) -> None:
    tx.insert(instances, [vars(instance)])
    host_changes.note(tx, instance.id)


def save_instance(tx: Transaction, instance: Instance) -> None:
    tx.update(instances, [vars(instance)])
    host_changes.note(tx, instance.id)


async def note_job_ends(
    tx: Transaction, instance_ids: Sequence[str], now: datetime
) -> tuple[bool, list[str], list[str]]:
    """Restart the idle time of those instances that are rented.

    Returns whether any request waits, the instances that are draining, and the rented ones' fleets.
    """
    rows = await tx.execute(_NOTE_JOB_ENDS, {"ids": instance_ids, "now": now})
    ((any_waiting, draining, fleet_ids),) = rows
    return any_waiting, draining, fleet_ids


async def any_waiting(tx: Transaction) -> bool:
    return bool((await tx.execute(_ANY_WAITING))[0][0])


async def waiting_allocations(reader: Reader) -> list[Allocation]:
    return [from_row(Allocation, row) for row in await reader.execute(_WAITING)]


async def replica_counts(reader: Reader, spread_keys: set[str]) -> dict[tuple[str, str], int]:
    """How many allocations with each key each instance holds."""
    rows = await reader.execute(_SPREAD, {"keys": list(spread_keys)}) if spread_keys else []
    return {(key, instance_id): count for key, instance_id, count in rows}


async def allocations_by_id(reader: Reader, ids: Sequence[str]) -> list[Allocation]:
    return [
        from_row(Allocation, row) for row in await reader.execute(_ALLOCATIONS_BY_ID, {"keys": ids})
    ]


async def allocations_on(reader: Reader, instance_ids: Sequence[str]) -> list[Allocation]:
    """Those that hold capacity there."""
    return [
        from_row(Allocation, row)
        for row in await reader.execute(_ALLOCATIONS_ON, {"keys": instance_ids})
    ]


async def doubts_on(reader: Reader, instance_ids: Sequence[str]) -> dict[str, datetime]:
    """Since when each allocation there has been in doubt, for those that are."""
    return {row[0]: row[1] for row in await reader.execute(_DOUBTS_ON, {"keys": instance_ids})}


def add_unknown_allocations(tx: Transaction, new: Sequence[Allocation]) -> None:
    tx.insert_unknown(allocations, [vars(one) for one in sorted(new, key=lambda one: one.id)])


def save_allocation(tx: Transaction, allocation: Allocation) -> None:
    tx.update(allocations, [vars(allocation)])
    if allocation.instance_id:
        host_changes.note(tx, allocation.instance_id)


def hold_gpus(tx: Transaction, allocation: Allocation, gpu_ids: Sequence[str]) -> None:
    holder = {"instance_id": allocation.instance_id, "allocation_id": allocation.id}
    tx.insert(gpu_holds, [{**holder, "gpu_id": gpu_id} for gpu_id in gpu_ids])


def free_gpus(tx: Transaction, allocation_id: str) -> None:
    tx.delete(gpu_holds, [{"allocation_id": allocation_id}])


def save_fleet(tx: Transaction, fleet: Fleet) -> None:
    tx.upsert(fleets, [vars(fleet)])


async def fleets_of_projects(
    reader: Reader, projects: set[str]
) -> tuple[list[Fleet], Moment | None]:
    """By name, and also those that have no instance. If there are any, when they were read."""
    rows = await reader.execute(_FLEETS_OF_PROJECTS, {"keys": list(projects)})
    return [Fleet(*row[:-2]) for row in rows], Moment(*rows[0][-2:]) if rows else None


async def fleets_wanting_machines(reader: Reader) -> list[Fleet]:
    """Those that are below `nodes.min` or are owed machines, and those that still say so."""
    return [Fleet(*row) for row in await reader.execute(_FLEETS_WANTING)]


async def delete_emptied_fleets(tx: Transaction, fleet_ids: Sequence[str]) -> list[str]:
    return [fleet_id for (fleet_id,) in await tx.execute(_DELETE_EMPTIED, {"ids": fleet_ids})]


async def find_fleet(reader: Reader, project: str, name_or_id: str) -> Fleet | None:
    """An ID finds a deleted fleet too."""
    if is_id(name_or_id):
        for row in await reader.execute(_FLEET_BY_ID, {"id": name_or_id}):
            if (fleet := Fleet(*row)).project == project:
                return fleet
    return await find_fleet_by_name(reader, project, name_or_id) if is_name(name_or_id) else None


async def find_fleet_by_name(reader: Reader, project: str, name: str) -> Fleet | None:
    rows = await reader.execute(_FLEET_BY_NAME, {"project": project, "name": name})
    return Fleet(*rows[0]) if rows else None


async def list_fleets(reader: Reader, project: str, after: str, size: int) -> list[Fleet]:
    rows = await reader.execute(_FLEET_PAGE, {"project": project, "after": after, "size": size})
    return [Fleet(*row) for row in rows]


async def find_request(tx: Transaction, project: str, request_id: str) -> tuple[str, bytes] | None:
    """The fleet that a request ID was for, and the digest of what was asked."""
    rows = await tx.execute(_REQUEST, {"project": project, "request_id": request_id})
    return (rows[0][0], rows[0][1]) if rows else None


def add_request(
    tx: Transaction, project: str, request_id: str, fleet_id: str, digest: bytes
) -> None:
    tx.insert(
        fleet_requests,
        [{"project": project, "request_id": request_id, "fleet_id": fleet_id, "digest": digest}],
    )
