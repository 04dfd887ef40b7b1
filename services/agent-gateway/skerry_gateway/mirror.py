"""Keeping up with a table that other replicas write as well."""

from collections.abc import Callable, Set
from typing import Generic, TypeVar

from sqlalchemy import Table, Text, cast, literal_column, select

from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.statements import Row

T = TypeVar("T")


class Mirror(Generic[T]):
    def __init__(self, database: Database, table: Table, decode: Callable[[Row], T]) -> None:
        (key,) = table.primary_key
        self._database = database
        self._decode = decode
        # PostgreSQL's `xmin` names the transaction that last wrote a row.
        self._list = select(key, cast(literal_column("xmin"), Text))
        self._read = select(table).where(among(key, "keys"))
        self._seen: dict[str, str] = {}

    async def news(self) -> tuple[list[T], Set[str]]:
        """The rows that were written since the last call, and the keys of all rows."""
        present = {key: writer for key, writer in await self._database.execute(self._list)}  # noqa: C416
        keys = [key for key, writer in present.items() if self._seen.get(key) != writer]
        rows = await self._database.execute(self._read, {"keys": keys}) if keys else []
        changed = list(map(self._decode, rows))
        self._seen = present
        return changed, present.keys()
