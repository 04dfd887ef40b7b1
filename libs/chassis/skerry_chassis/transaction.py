"""A transaction: reads happen at once, and writes are held until the commit."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from google.protobuf.message import Message
from sqlalchemy import Table, case, func, literal_column, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.sql.dml import UpdateBase

from skerry_chassis import bulk
from skerry_chassis.bulk import Records, Shape
from skerry_chassis.statements import Rows, Statement, Values
from skerry_chassis.tables import work

Execute = Callable[[Statement, Values], Awaitable[Rows]]

_WOKEN = Shape("wake", work, ("queue", "key", "payload"))


def _wake_statement() -> UpdateBase:
    woken = _WOKEN.rows()
    # In key order, so that two transactions never wait for each other's rows.
    new = select(woken, func.now(), literal_column("0"), literal_column("0"))
    statement = insert(work).from_select(
        [*_WOKEN.names, "due_at", "wakes", "failures"], new.order_by(woken.c.queue, woken.c.key)
    )
    # A leased row keeps its `due_at`: the holder sees the counter move, and runs it again.
    sooner = func.least(work.c.due_at, statement.excluded.due_at)
    return statement.on_conflict_do_update(
        index_elements=["queue", "key"],
        set_={
            "wakes": work.c.wakes + literal_column("1"),
            "payload": statement.excluded.payload,
            "due_at": case((work.c.lease_token.is_(None), sooner), else_=work.c.due_at),
        },
    )


_WAKE = _wake_statement()


def queue_topic(queue: str) -> str:
    return f"work:{queue}"


class Transaction:
    """Held writes are sent together, so no read sees them, and no two may touch the same row."""

    def __init__(self, execute: Execute) -> None:
        self._execute = execute
        self._writes: dict[UpdateBase, tuple[Shape, list[Mapping[str, Any]]]] = {}
        self._row_writes: dict[UpdateBase, dict[str, Any]] = {}
        self._wakes: dict[tuple[str, str], bytes | None] = {}
        self.topics: set[str] = set()

    async def execute(self, statement: Statement, values: Values = None) -> Rows:
        return await self._execute(statement, values)

    def insert(self, table: Table, records: Records) -> None:
        self._hold_as(bulk.insert_all, table, records)

    def insert_unknown(self, table: Table, records: Records) -> None:
        """Leave out the records that would break a unique index."""
        self._hold_as(bulk.insert_unknown, table, records)

    def upsert(self, table: Table, records: Records) -> None:
        self._hold_as(bulk.upsert_all, table, records)

    def update(self, table: Table, records: Records) -> None:
        """Write the given columns. Each record includes its primary key."""
        self._hold_as(bulk.update_all, table, records)

    def delete(self, table: Table, records: Records) -> None:
        """Delete the rows that have the given columns' values."""
        self._hold_as(bulk.delete_all, table, records)

    def hold(self, statement: UpdateBase, shape: Shape, records: Records) -> None:
        """Hold a write of the caller's own making, which takes its records from `shape.rows()`."""
        if records:
            self._writes.setdefault(statement, (shape, []))[1].extend(records)

    def hold_rows(self, statement: UpdateBase, shape: Shape, rows: Rows) -> None:
        """As `hold`, once for a statement, and with no cost of making each row a mapping."""
        if rows:
            self._row_writes[statement] = shape.values_of_rows(rows)

    def wake(self, queue: str, key: str, payload: Message | None = None) -> None:
        """Make a key due when this commits. Payloads make the queue an outbox: the last wins."""
        self._wakes[queue, key] = None if payload is None else payload.SerializeToString()
        self.topics.add(queue_topic(queue))

    def announce(self, topics: Iterable[str]) -> None:
        """Hint these topics' subscribers when this commits."""
        self.topics.update(topics)

    async def send_writes(self, execute: Execute) -> None:
        woken = [
            {"queue": q, "key": key, "payload": data} for (q, key), data in self._wakes.items()
        ]
        self.hold(_WAKE, _WOKEN, woken)
        values: dict[str, Any] = {}
        for shape, records in self._writes.values():
            values |= shape.values(records)
        for columns in self._row_writes.values():
            values |= columns
        if values:
            await execute(bulk.combined((*self._writes, *self._row_writes)), values)

    def _hold_as(
        self, build: Callable[[Shape], UpdateBase], table: Table, records: Records
    ) -> None:
        if records:
            shape = Shape(build.__name__, table, tuple(records[0]))
            self.hold(build(shape), shape, records)
