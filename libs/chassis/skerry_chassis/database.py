"""A service's own schema in PostgreSQL."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

import asyncpg
from google.protobuf.message import Message
from sqlalchemy import Executable, Row, text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from skerry_chassis.signals import Signals

CONNECT_SECONDS = 10
STATEMENT_SECONDS = 30

Rows = Sequence[Row[*tuple[Any, ...]]]

# A leased row keeps its `due_at`: the holder sees the counter move, and runs it again.
_WAKE = text("""
    INSERT INTO work (queue, key, payload, due_at, wakes, failures)
    SELECT queue, key, payload, now(), 0, 0
    FROM unnest(CAST(:queues AS text[]), CAST(:keys AS text[]), CAST(:payloads AS bytea[]))
        AS woken (queue, key, payload)
    ORDER BY queue, key
    ON CONFLICT (queue, key) DO UPDATE SET
        wakes = work.wakes + 1,
        payload = excluded.payload,
        due_at = CASE WHEN work.lease_token IS NULL
            THEN least(work.due_at, excluded.due_at) ELSE work.due_at END
""")


def queue_topic(queue: str) -> str:
    return f"work:{queue}"


class Transaction:
    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection
        self._wakes: dict[tuple[str, str], bytes | None] = {}
        self.topics: set[str] = set()

    async def execute(self, statement: Executable, values: Mapping[str, Any] | None = None) -> Rows:
        result = await self._connection.execute(statement, values)
        return result.all() if result.returns_rows else []

    def wake(self, queue: str, key: str, payload: Message | None = None) -> None:
        """Make a key due when this commits. Payloads make the queue an outbox: the last wins."""
        self._wakes[queue, key] = None if payload is None else payload.SerializeToString()
        self.topics.add(queue_topic(queue))

    def announce(self, topics: Iterable[str]) -> None:
        """Hint these topics' subscribers when this commits."""
        self.topics.update(topics)

    async def write_wakes(self) -> None:
        # Last and in key order, so that transactions hold these rows briefly and never deadlock.
        if self._wakes:
            queues, keys = zip(*self._wakes, strict=True)
            payloads = list(self._wakes.values())
            await self.execute(_WAKE, {"queues": queues, "keys": keys, "payloads": payloads})


class Database:
    def __init__(
        self, url: str, schema: str, *, connections: int = 5, signals: Signals | None = None
    ) -> None:
        self.schema = schema
        self._url = url
        self.engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self._connect,
            pool_size=connections,
            max_overflow=0,
            pool_timeout=STATEMENT_SECONDS,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        self._single_statements = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self.signals = signals or Signals(self.schema, self._connect)
        self._pools = [self.engine]

    def separate_pool(self, connections: int) -> "Database":
        """The same schema through other connections, so that bulk data cannot starve control."""
        other = Database(self._url, self.schema, connections=connections, signals=self.signals)
        self._pools.append(other.engine)
        return other

    async def execute(self, statement: Executable, values: Mapping[str, Any] | None = None) -> Rows:
        """Run one statement as its own transaction, in one round trip."""
        async with self._single_statements.connect() as connection:
            return await Transaction(connection).execute(statement, values)

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self.engine.begin() as connection:
            tx = Transaction(connection)
            yield tx
            await tx.write_wakes()
        self.signals.publish(tx.topics)

    async def relay_signals(self) -> None:
        """Run until PostgreSQL goes away."""
        await self.signals.relay()
        await self.close()  # The pooled connections died with it.

    async def close(self) -> None:
        for pool in self._pools:
            await pool.dispose()

    async def _connect(self) -> "asyncpg.Connection":
        return await asyncpg.connect(
            self._url,
            timeout=CONNECT_SECONDS,
            command_timeout=STATEMENT_SECONDS,
            server_settings={
                "application_name": f"skerry-{self.schema}",
                "search_path": self.schema,
                "jit": "off",
                # A frozen replica must not hold its row locks for ever.
                "idle_in_transaction_session_timeout": f"{STATEMENT_SECONDS}s",
            },
        )
