"""The SQL for samples."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import text

from skerry.common.v1.samples_pb2 import Reading, Sample
from skerry_chassis.database import Database
from skerry_chassis.times import from_timestamp
from skerry_metering.tables import latest_readings, samples

_NODES = 10_000
_BATCH = 5000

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


async def record(database: Database, readings: Sequence[Reading]) -> None:
    latest = {(one.run_id, one.replica * _NODES + one.node): one for one in readings}
    async with database.transaction() as tx:
        tx.insert_unknown(samples, [_sample_row(one) for one in readings])
        tx.upsert(latest_readings, [_job_row(*key, latest[key]) for key in sorted(latest)])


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
