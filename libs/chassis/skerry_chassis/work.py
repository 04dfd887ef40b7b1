"""The work queue: leased, batched and driven by events.

`Transaction.wake` makes a key due. A worker claims what is due under a lease token and hands it to
its handler as one batch. A key is then done, unless the handler asks to see it again or it was
woken meanwhile. Any batch may run twice, so handlers reread their state.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from sqlalchemy import text

from skerry_chassis import tracing, work_metrics
from skerry_chassis.database import Database
from skerry_chassis.ids import new_id
from skerry_chassis.outages import backoff, is_outage, keep_running, report
from skerry_chassis.signals import SLOW_SCAN, Subscription
from skerry_chassis.transaction import Transaction, queue_topic

LEASE_SECONDS = 5.0
LONGEST_RETRY_SECONDS = 15.0
HAND_BACK_SECONDS = 2.0
# A due row that another transaction has locked is looked for again after this long.
SHORTEST_WAIT_SECONDS = 0.01
# A batch costs far more than a key. So while keys stream in, the next is left to fill for a moment.
FEWEST_TO_GATHER, GATHER_SECONDS = 4, 0.1

_CLAIM = text("""
    WITH due AS (
        SELECT key, due_at FROM work WHERE queue COLLATE "C" = :queue AND due_at <= now()
        ORDER BY due_at LIMIT :size FOR UPDATE SKIP LOCKED
    ), claimed AS (
        UPDATE work SET lease_token = :token, due_at = now() + make_interval(secs => :lease)
        WHERE queue = :queue AND key = ANY(ARRAY(SELECT key FROM due))
        RETURNING key, payload, wakes, failures
    )
    SELECT claimed.*, upcoming.seconds, upcoming.lag
    FROM (SELECT (
        SELECT CAST(extract(epoch FROM due_at - now()) AS float8) FROM work
        WHERE queue COLLATE "C" = :queue AND key NOT IN (SELECT key FROM due)
        ORDER BY due_at LIMIT 1
    ) AS seconds, (
        SELECT CAST(extract(epoch FROM now() - min(due_at)) AS float8) FROM due
    ) AS lag) AS upcoming LEFT JOIN claimed ON true
""")

_RENEW = text("""
    UPDATE work SET due_at = now() + make_interval(secs => :lease)
    WHERE queue = :queue AND key = ANY(ARRAY(
        SELECT key FROM work
        WHERE queue = :queue AND key = ANY(CAST(:keys AS text[])) AND lease_token = :token
        ORDER BY key FOR UPDATE
    ))
""")

# Outcomes are looked up in JSON. A join is planned for a few rows, and takes n² steps for many.
_OUTCOME = "CAST(:outcomes AS jsonb) -> key"
_DELAY = f"""
    CASE WHEN wakes = CAST({_OUTCOME} ->> 0 AS bigint) THEN CAST({_OUTCOME} ->> 1 AS float8)
    ELSE 0 END
"""
# The update first tries the row as it was before a wake that `held` waited for; hence `coalesce`.
_FINISH = text(f"""
    WITH held AS (
        SELECT key, {_DELAY} AS delay FROM work
        WHERE queue = :queue AND key = ANY(CAST(:keys AS text[])) AND lease_token = :token
        ORDER BY key FOR UPDATE
    ), done AS (
        DELETE FROM work
        WHERE queue = :queue AND key = ANY(ARRAY(SELECT key FROM held WHERE delay IS NULL))
    ), kept AS (
        UPDATE work SET
            lease_token = NULL, failures = CAST({_OUTCOME} ->> 2 AS integer),
            due_at = now() + make_interval(secs => coalesce({_DELAY}, 0))
        WHERE queue = :queue AND key = ANY(ARRAY(SELECT key FROM held WHERE delay IS NOT NULL))
    )
    SELECT delay FROM held
""")


class LeaseLost(ConnectionError):
    """Another worker took the batch over, so this one's decision must not be committed."""


@dataclass
class Item:
    key: str
    payload: bytes
    wakes: int
    failures: int
    delay: float | None = None
    failed: bool = False

    def revisit(self, seconds: float) -> None:
        """Run this key again after a time, or sooner if it is woken."""
        self.delay = max(0.0, seconds)

    def retry(self) -> None:
        """Run this key again after a delay that grows while it keeps failing."""
        self.delay = backoff(self.failures, first=0.1, longest=LONGEST_RETRY_SECONDS)
        self.failed = True


class Batch:
    def __init__(
        self, database: Database, queue: str, token: str, items: Sequence[Item], lag: float = 0
    ) -> None:
        self.items = items
        self.lag = lag  # How long its oldest item had been due.
        self.keys = [item.key for item in items]
        self.finished = False
        self.next_due = SLOW_SCAN
        self._database = database
        self._queue = queue
        self._token = token

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Commit a decision together with the batch's end, and only if the lease still holds."""
        async with self._database.transaction() as tx:
            yield tx
            if await self._finish(tx) < len(self.items):
                raise LeaseLost(f"the lease on {self._queue} ran out")
        self.finished = True

    async def finish(self) -> None:
        if not self.finished:
            await self._finish(self._database)
            self.finished = True

    async def keep_leased(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds / 3)
            # If renewing fails the lease runs out, which `transaction` notices.
            with contextlib.suppress(Exception):
                await self._database.execute(_RENEW, {**self._lease(), "lease": seconds})

    def part(self, *items: Item) -> "Batch":
        return Batch(self._database, self._queue, self._token, items, self.lag)

    def _lease(self) -> dict[str, object]:
        return {"queue": self._queue, "token": self._token, "keys": self.keys}

    async def _finish(self, executor: Database | Transaction) -> int:
        outcomes = {
            item.key: (item.wakes, item.delay, item.failures + 1 if item.failed else 0)
            for item in self.items
        }
        held = await executor.execute(_FINISH, {**self._lease(), "outcomes": json.dumps(outcomes)})
        self.next_due = min((delay for (delay,) in held if delay is not None), default=SLOW_SCAN)
        return len(held)


Handler = Callable[[Batch], Awaitable[None]]


@dataclass
class Worker:
    database: Database
    queue: str
    handler: Handler
    batch_size: int = 200
    lease_seconds: float = LEASE_SECONDS
    # While this is clear it claims nothing, and so leaves the work to a replica that can do it.
    only_while: asyncio.Event | None = None

    def __post_init__(self) -> None:
        work_metrics.watch(self.queue)
        self._gathering_end = 0.0

    async def run(self) -> NoReturn:
        await keep_running(f"{self.queue} queue", self._serve)

    async def run_once(self) -> float:
        """Handle one batch if any work is due. Returns the seconds until there may be more."""
        batch, upcoming = await self._claim(self.batch_size)
        if not batch.items:
            return max(upcoming, SHORTEST_WAIT_SECONDS)
        await self._run(batch)
        if FEWEST_TO_GATHER <= len(batch.items) < self.batch_size:
            self._gathering_end = time.monotonic() + GATHER_SECONDS
        return min(upcoming, batch.next_due)

    async def _run(self, batch: Batch) -> None:
        renewal = asyncio.create_task(batch.keep_leased(self.lease_seconds))
        try:
            await self._handle(batch)
        except BaseException:
            await self._hand_back(batch)
            raise
        finally:
            renewal.cancel()

    async def _serve(self) -> None:
        with self.database.signals.subscribe(queue_topic(self.queue)) as hints:
            while True:
                if self.only_while:
                    await self.only_while.wait()
                await hints.wait(await self.run_once())
                if (seconds := self._gathering_end - time.monotonic()) > 0:
                    await asyncio.sleep(seconds)

    async def _claim(self, size: int) -> tuple[Batch, float]:
        """A claim that is cancelled may have committed, and would keep its keys for a lease."""
        claim = asyncio.ensure_future(self._send_claim(size))
        try:
            return await asyncio.shield(claim)
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(HAND_BACK_SECONDS):
                    batch, _ = await claim
                if batch.items:
                    await Worker._hand_back(self, batch)
            raise

    async def _send_claim(self, size: int) -> tuple[Batch, float]:
        token = new_id()
        values = {"queue": self.queue, "token": token, "size": size}
        rows = await self.database.execute(_CLAIM, {**values, "lease": self.lease_seconds})
        items = [
            Item(key, data or b"", wakes, fails) for key, data, wakes, fails, *_ in rows if key
        ]
        upcoming, lag = rows[0][-2:]
        if items:
            work_metrics.WAITS.observe(lag, self.queue)
        batch = Batch(self.database, self.queue, token, items, lag or 0)
        return batch, SLOW_SCAN if upcoming is None else upcoming

    async def _handle(self, batch: Batch) -> None:
        try:
            with tracing.stage(f"{self.queue} queue", size=len(batch.items), lag_seconds=batch.lag):
                await self.handler(batch)
        except Exception as error:
            work_metrics.BATCHES.count(self.queue, "delayed" if is_outage(error) else "failed")
            if is_outage(error):
                raise
            if len(batch.items) > 1:
                await self._handle_in_halves(batch)
                return
            report(f"{self.queue} {batch.keys[0]}", error)
            batch.items[0].retry()
        else:
            work_metrics.BATCHES.count(self.queue, "done")
        await batch.finish()

    async def _handle_in_halves(self, batch: Batch) -> None:
        """Find the bad record, so that it delays no other."""
        middle = len(batch.items) // 2
        for items in (batch.items[:middle], batch.items[middle:]):
            await self._handle(half := batch.part(*items))
            batch.next_due = min(batch.next_due, half.next_due)

    async def _hand_back(self, batch: Batch) -> None:
        """Let the next try, or another replica, have the batch without waiting out the lease."""
        for item in batch.items:
            item.revisit(0)
        await _try_to_finish(batch)


async def _try_to_finish(batch: Batch) -> None:
    with contextlib.suppress(Exception):
        async with asyncio.timeout(HAND_BACK_SECONDS):
            await batch.finish()


class ParallelWorker(Worker):
    """For slow work: each key is a batch of its own, and up to `batch_size` run at once."""

    async def run(self) -> NoReturn:
        running: set[asyncio.Task[None]] = set()
        with self.database.signals.subscribe(queue_topic(self.queue)) as hints:
            async with asyncio.TaskGroup() as group:
                # A claim that fails leaves the running keys alone.
                await keep_running(
                    f"{self.queue} queue", lambda: self._dispatch(group, running, hints)
                )

    async def _dispatch(
        self, group: asyncio.TaskGroup, running: set[asyncio.Task[None]], hints: Subscription
    ) -> NoReturn:
        while True:
            upcoming = SLOW_SCAN
            if room := self.batch_size - len(running):
                batch, upcoming = await self._claim(room)
                for item in batch.items:
                    running.add(task := group.create_task(self._run_alone(batch.part(item))))
                    task.add_done_callback(running.discard)
                    task.add_done_callback(lambda _: hints.hint())
            await hints.wait(max(upcoming, SHORTEST_WAIT_SECONDS))

    async def _run_alone(self, batch: Batch) -> None:
        try:
            await self._run(batch)
        except Exception as error:
            report(f"{self.queue} {batch.keys[0]}", error)

    async def _hand_back(self, batch: Batch) -> None:
        """No loop pauses between one key's tries, so the key itself must."""
        batch.items[0].retry()
        await _try_to_finish(batch)
