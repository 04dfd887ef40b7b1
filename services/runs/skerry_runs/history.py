"""The SQL that removes old events and logs."""

from datetime import datetime

from sqlalchemy import text

from skerry_chassis.database import Database

EVENTS_IN_A_BATCH = 5000
LOGS_IN_A_BATCH = 200
CHUNKS_IN_A_BATCH = 200

# Events are stored in the order of their times, so the oldest need no index of their own.
_REMOVE_EVENTS = text("""
    WITH removed AS (
        DELETE FROM events WHERE time < :cutoff AND position = ANY(ARRAY(
            SELECT position FROM events ORDER BY position LIMIT :size
        )) RETURNING 1
    )
    SELECT count(*) FROM removed
""")
# A log is marked before any of it goes, so that no reader takes a part of it for the whole.
_EXPIRE_LOGS = text("""
    UPDATE attempts SET log_state = 'expired' WHERE id = ANY(ARRAY(
        SELECT id FROM attempts
        WHERE end_time < :cutoff AND log_state = 'kept' AND log_state <> 'removed'
        LIMIT :size FOR UPDATE SKIP LOCKED
    ))
""")
_EXPIRED = text("""
    SELECT CAST(id AS text) FROM attempts
    WHERE end_time IS NOT NULL AND log_state = 'expired' AND log_state <> 'removed' LIMIT :size
""")
_REMOVE_CHUNKS = text("""
    DELETE FROM log_chunks WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM log_chunks WHERE attempt_id = ANY(CAST(:ids AS uuid[])) LIMIT :size
    )) RETURNING 1
""")
_NOTE_REMOVAL = text(
    "UPDATE attempts SET log_state = 'removed' WHERE id = ANY(CAST(:ids AS uuid[]))"
)


async def remove_events(database: Database, cutoff: datetime) -> bool:
    ((count,),) = await database.execute(
        _REMOVE_EVENTS, {"cutoff": cutoff, "size": EVENTS_IN_A_BATCH}
    )
    return bool(count)


async def remove_logs(database: Database, cutoff: datetime) -> bool:
    await database.execute(_EXPIRE_LOGS, {"cutoff": cutoff, "size": LOGS_IN_A_BATCH})
    ids = [id_ for (id_,) in await database.execute(_EXPIRED, {"size": LOGS_IN_A_BATCH})]
    if ids and not await database.execute(_REMOVE_CHUNKS, {"ids": ids, "size": CHUNKS_IN_A_BATCH}):
        await database.execute(_NOTE_REMOVAL, {"ids": ids})
    return bool(ids)
