"""SQLAlchemy builds and compiles each statement once; asyncpg runs it.

Going through SQLAlchemy's engine as well takes several times the CPU of the driver's own call.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

import asyncpg
from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql.asyncpg import dialect
from sqlalchemy.sql.compiler import SQLCompiler

from skerry_chassis.tables import Named

Statement = ClauseElement
Values = Mapping[str, Any] | None
Row = Sequence[Any]
Rows = Sequence[Row]

_DIALECT = dialect()  # type: ignore[no-untyped-call]


class Connection(Protocol):
    async def fetch(self, query: str, /, *args: object) -> Sequence[asyncpg.Record]: ...


class _Compiled:
    def __init__(self, statement: Statement) -> None:
        compiled = statement.compile(dialect=_DIALECT)
        assert isinstance(compiled, SQLCompiler)
        self.sql = compiled.string
        self.parameters = compiled.positiontup or []
        binds = compiled.binds.items()
        self.constants = {name: bind.effective_value for name, bind in binds if not bind.required}
        types = [column.type for column in getattr(statement, "selected_columns", ())]
        self.enums = [
            (n, type_.members) for n, type_ in enumerate(types) if isinstance(type_, Named)
        ]


_compile = lru_cache(maxsize=1024)(_Compiled)


async def run(connection: Connection, statement: Statement, values: Values) -> Rows:
    compiled = _compile(statement)
    given = {**compiled.constants, **(values or {})}
    records = await connection.fetch(compiled.sql, *(given[name] for name in compiled.parameters))
    rows = list(map(list, records))
    for index, members in compiled.enums:
        for row in rows:
            row[index] = row[index] and members[row[index]]
    return rows
