"""The SQL for samples."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from sqlalchemy import text

from skerry.common.v1.internal_pb2 import Reading
from skerry.common.v1.samples_pb2 import Sample
from skerry_chassis.bulk import Shape, insert_unknown
from skerry_chassis.database import Database
from skerry_chassis.memory import Memory
from skerry_chassis.times import from_timestamp
from skerry_chassis.transaction import Transaction
from skerry_metering import store
from skerry_metering.ledger import Span
from skerry_metering.rollups import Changes
from skerry_metering.tables import latest_readings, samples

_NODES = 10_000
_BATCH = 5000

_SAMPLES = Shape("new", samples, tuple(samples.c.keys()))
_ADD_NEW = insert_unknown(_SAMPLES).returning(samples.c.attempt_id)
_OF_RUN = text("""
    SELECT position, packed_reading, ARRAY(
        SELECT packed_sample FROM samples WHERE attempt_id = latest_readings.attempt_id
        ORDER BY time DESC LIMIT :count
    )
    FROM latest_readings
    WHERE run_id = :run_id AND project = :project AND position > :after
    ORDER BY position LIMIT :size
""")
_FRESH = text("""
    SELECT packed_reading FROM latest_readings
    WHERE stale_time > :now AND project = ANY(CAST(:projects AS text[]))
    ORDER BY project, run_id, position
""")
_REMOVE = text("""
    WITH jobs AS (
        DELETE FROM latest_readings WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM latest_readings WHERE stale_time < :cutoff LIMIT :size
        )) RETURNING 1
    ), old AS (
        DELETE FROM samples WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM samples WHERE time < :cutoff LIMIT :size
        )) RETURNING 1
    )
    SELECT EXISTS (SELECT FROM jobs) OR EXISTS (SELECT FROM old)
""")


async def record(database: Database, readings: Sequence[Reading], spans: Memory[Span]) -> None:
    """A sample needs only the parts of its span that never change, so those are remembered."""
    latest = {(one.run_id, one.replica * _NODES + one.node): one for one in readings}
    async with database.transaction() as tx:
        stored = await tx.execute(_ADD_NEW, _SAMPLES.values([_sample_row(one) for one in readings]))
        new = {attempt_id for (attempt_id,) in stored}  # A repeat must not count twice.
        if with_gpus := [one for one in readings if one.sample.gpus and one.attempt_id in new]:
            await _add_gpu_use(tx, with_gpus, spans)
        tx.upsert(latest_readings, [_job_row(*key, latest[key]) for key in sorted(latest)])


async def _add_gpu_use(tx: Transaction, readings: Sequence[Reading], known: Memory[Span]) -> None:
    await store.take_turn(tx)
    spans = await known.recall([one.attempt_id for one in readings], partial(store.spans_by_id, tx))
    changes = Changes()
    for reading in readings:
        if span := spans.get(reading.attempt_id):
            changes.add_reading(span, reading)
    store.add_changes(tx, changes)


async def of_run(
    database: Database, project: str, run_id: str, count: int, after: int, size: int
) -> list[tuple[int, Reading, list[Sample]]]:
    values = {"project": project, "run_id": run_id, "count": count, "after": after, "size": size}
    return [
        (position, Reading.FromString(packed), [Sample.FromString(one) for one in some[::-1]])
        for position, packed, some in await database.execute(_OF_RUN, values)
    ]


async def fresh(database: Database, projects: Sequence[str], now: datetime) -> list[Reading]:
    rows = await database.execute(_FRESH, {"projects": projects, "now": now})
    return [Reading.FromString(packed) for (packed,) in rows]


async def remove_batch(database: Database, cutoff: datetime) -> bool:
    return bool((await database.execute(_REMOVE, {"cutoff": cutoff, "size": _BATCH}))[0][0])


def _sample_row(reading: Reading) -> dict[str, object]:
    return {
        "attempt_id": reading.attempt_id,
        "time": from_timestamp(reading.sample.time),
        "packed_sample": reading.sample.SerializeToString(),
    }


def _job_row(run_id: str, position: int, reading: Reading) -> dict[str, object]:
    return {
        "run_id": run_id,
        "position": position,
        "project": reading.project,
        "attempt_id": reading.attempt_id,
        "stale_time": from_timestamp(reading.stale_time),
        "packed_reading": reading.SerializeToString(),
    }
