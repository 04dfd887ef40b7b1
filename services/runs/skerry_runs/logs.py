"""Storing attempts' output and streaming it to readers.

Of an attempt that writes more than the limit, the first half and the latest half are kept.
"""

import asyncio
from collections.abc import AsyncIterator

import grpc

from skerry.gateway.v1.internal_pb2 import LogPieces
from skerry.runs.v1.runs_pb2 import LogChunk
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError
from skerry_runs import log_store, store
from skerry_runs.log_chunks import Chunk, cut, join
from skerry_runs.model import FINISHED, Attempt, LogState

# How long a reader that does not follow waits for an ended attempt's host to hand more over.
HAND_OVER_SECONDS = 20


def _topic(attempt_id: str) -> str:
    return f"log:{attempt_id}"


class Logs:
    def __init__(self, database: Database, limit: int) -> None:
        self._database = database
        self._half = limit // 2

    async def record(self, batch: LogPieces) -> None:
        ids = [piece.attempt_id for piece in batch.pieces]
        ends = await log_store.stored_ends(self._database, ids)
        new: list[tuple[str, Chunk]] = []
        for piece in batch.pieces:
            source = (piece.attempt_id, piece.instance_id)
            if source in ends:  # Else the attempt is not ours, or not that host's.
                for chunk in cut(Chunk(piece.offset, piece.data), ends[source], self._half):
                    new.append((piece.attempt_id, chunk))
                    ends[source] = chunk.end
        tails = {key: chunk.end - self._half for key, chunk in new if chunk.end > 2 * self._half}
        kept = [
            (key, one)
            for key, one in new
            if one.end <= self._half or one.start >= tails.get(key, 0)
        ]
        async with self._database.transaction() as tx:
            await log_store.drop_middles(tx, self._half, tails)
            log_store.add_chunks(tx, kept)
            tx.announce(_topic(key) for key, _ in new)

    async def stream(self, attempt: Attempt, offset: int, follow: bool) -> AsyncIterator[LogChunk]:
        """No connection or transaction is held while the reader takes its time."""
        _refuse_expired(attempt)
        clock = asyncio.get_running_loop().time
        topics = (_topic(attempt.id), store.run_topic(attempt.run_id))
        with self._database.signals.subscribe(*topics) as changes:
            end = None if follow else await self._end_so_far(attempt)
            last_progress = clock()
            while end is None or offset < end:
                chunks = await log_store.read_chunks(self._database, attempt.id, offset)
                for chunk in join(chunks, offset):
                    yield LogChunk(
                        attempt_id=attempt.id,
                        offset=chunk.start,
                        data=chunk.data,
                        dropped_bytes=chunk.start - offset,
                    )
                    offset, last_progress = chunk.end, clock()
                if chunks or (end is None and (end := await self._final_size(attempt)) is not None):
                    continue
                if not follow and clock() - last_progress >= HAND_OVER_SECONDS:
                    raise _not_handed_over(attempt)
                if end is not None:
                    await self._final_size(attempt)  # It may have expired meanwhile.
                await changes.wait(HAND_OVER_SECONDS)

    async def _end_so_far(self, attempt: Attempt) -> int:
        # A host that was lost and has returned brings output past the size that was recorded.
        stored = await log_store.stored_ends(self._database, [attempt.id])
        return max(attempt.log_size, *stored.values())

    async def _final_size(self, attempt: Attempt) -> int | None:
        (task,) = await store.tasks_of_attempts(self._database, [attempt.id])
        _refuse_expired(task.attempt)
        return task.attempt.log_size if task.attempt.status in FINISHED else None


def _refuse_expired(attempt: Attempt) -> None:
    if attempt.log_state is not LogState.KEPT:
        message = (
            f"The log of attempt {attempt.number} was removed for its age. "
            "`log_retention` in the server's config.yml says how long logs are kept."
        )
        raise ApiError(grpc.StatusCode.NOT_FOUND, "LOG_EXPIRED", message)


def _not_handed_over(attempt: Attempt) -> ApiError:
    message = (
        f"The rest of the output is still on instance {attempt.instance}, which is not handing "
        "it over. Try again later, or follow the log to wait for it."
    )
    return ApiError(grpc.StatusCode.FAILED_PRECONDITION, "LOG_INCOMPLETE", message)
