"""The SQL for logs."""

from collections.abc import Mapping, Sequence

from sqlalchemy import text

from skerry_chassis.database import Database
from skerry_chassis.transaction import Transaction
from skerry_runs.log_chunks import CHUNK_BYTES, Chunk
from skerry_runs.tables import log_chunks

_ENDS = text("""
    SELECT CAST(id AS text), CAST(instance_id AS text), (
        SELECT coalesce(max(end_offset), 0) FROM log_chunks WHERE attempt_id = attempts.id
    )
    FROM attempts WHERE id = ANY(CAST(:ids AS uuid[]))
""")
_DROP = text("""
    DELETE FROM log_chunks
    USING unnest(CAST(:ids AS uuid[]), CAST(:tails AS bigint[])) AS kept (id, tail_start)
    WHERE attempt_id = kept.id AND start_offset < tail_start
        AND end_offset > :head_end AND end_offset <= tail_start + :chunk_bytes
""")
# The first chunk after the offset, and those that end within a chunk's size of it.
_READ = text("""
    SELECT start_offset, data FROM log_chunks
    WHERE attempt_id = :id AND end_offset > :offset AND end_offset <= (
        SELECT min(end_offset) + :chunk_bytes
        FROM log_chunks WHERE attempt_id = :id AND end_offset > :offset
    )
    ORDER BY end_offset LIMIT 5000
""")


async def stored_ends(
    database: Database, attempt_ids: Sequence[str]
) -> dict[tuple[str, str | None], int]:
    """How far each known attempt's log is stored, by its ID and its instance's."""
    rows = await database.execute(_ENDS, {"ids": attempt_ids})
    return {(attempt_id, instance_id): end for attempt_id, instance_id, end in rows}


def add_chunks(tx: Transaction, chunks: Sequence[tuple[str, Chunk]]) -> None:
    rows = [
        {
            "attempt_id": key,
            "end_offset": chunk.end,
            "start_offset": chunk.start,
            "data": chunk.data,
        }
        for key, chunk in chunks
    ]
    tx.insert_unknown(log_chunks, rows)


async def drop_middles(tx: Transaction, head_end: int, tail_starts: Mapping[str, int]) -> None:
    if tail_starts:
        values = {"ids": list(tail_starts), "tails": list(tail_starts.values())}
        await tx.execute(_DROP, {**values, "head_end": head_end, "chunk_bytes": CHUNK_BYTES})


async def read_chunks(database: Database, attempt_id: str, offset: int) -> list[Chunk]:
    values = {"id": attempt_id, "offset": offset, "chunk_bytes": CHUNK_BYTES}
    return [Chunk(*row) for row in await database.execute(_READ, values)]
