"""A service's own schema in PostgreSQL."""

import contextlib
from collections.abc import AsyncIterator

import asyncpg

from skerry_chassis import statements
from skerry_chassis.signals import Signals
from skerry_chassis.statements import Rows, Statement, Values
from skerry_chassis.transaction import Transaction

CONNECT_SECONDS = 10
STATEMENT_SECONDS = 30


class Database:
    def __init__(
        self, url: str, schema: str, *, connections: int = 5, signals: Signals | None = None
    ) -> None:
        self.schema = schema
        self.signals = signals or Signals(schema, self.connect)
        self._url = url
        self._pool = asyncpg.create_pool(
            connect=lambda *_, **__: self.connect(),
            init=_use_text_ids,
            reset=_keep_session,
            min_size=0,
            max_size=connections,
            max_inactive_connection_lifetime=0,
        )
        self._separate: list[Database] = []

    def separate_pool(self, connections: int) -> "Database":
        """The same schema through other connections, so that bulk data cannot starve control."""
        other = Database(self._url, self.schema, connections=connections, signals=self.signals)
        self._separate.append(other)
        return other

    async def execute(self, statement: Statement, values: Values = None) -> Rows:
        """Run one statement as its own transaction, in one round trip."""
        async with (await self._pool).acquire(timeout=STATEMENT_SECONDS) as connection:
            return await statements.run(connection, statement, values)

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with contextlib.AsyncExitStack() as stack:
            begun: statements.Connection | None = None

            async def execute(statement: Statement, values: Values) -> Rows:
                nonlocal begun
                begun = begun or await self._begin(stack)
                return await statements.run(begun, statement, values)

            tx = Transaction(execute)
            yield tx
            # One that only writes is a single statement, and needs no BEGIN or COMMIT.
            await tx.send_writes(execute if begun else self.execute)
        self.signals.publish(tx.topics)

    async def connect(self, statement_seconds: float = STATEMENT_SECONDS) -> "asyncpg.Connection":
        return await asyncpg.connect(
            self._url,
            timeout=CONNECT_SECONDS,
            command_timeout=statement_seconds,
            statement_cache_size=256,
            max_cached_statement_lifetime=0,
            max_cacheable_statement_size=0,
            server_settings={
                "application_name": f"skerry-{self.schema}",
                "search_path": self.schema,
                "jit": "off",
                # Plan each statement once, and by index: queues are empty when they are analysed.
                "plan_cache_mode": "force_generic_plan",
                "enable_seqscan": "off",
                # A frozen replica must not hold its row locks for ever.
                "idle_in_transaction_session_timeout": f"{STATEMENT_SECONDS}s",
            },
        )

    async def close(self) -> None:
        for other in self._separate:
            await other.close()
        (await self._pool).terminate()

    async def _begin(self, stack: contextlib.AsyncExitStack) -> statements.Connection:
        pool = await self._pool
        connection = await stack.enter_async_context(pool.acquire(timeout=STATEMENT_SECONDS))
        await stack.enter_async_context(connection.transaction())
        return connection


async def _use_text_ids(connection: "asyncpg.Connection") -> None:
    await connection.set_type_codec("uuid", schema="pg_catalog", encoder=str, decoder=str)


async def _keep_session(connection: object) -> None:
    """Nothing changes a session's state, so the pool's round trip to reset it is spared."""
