"""Encrypting what is stored again, with the first key, while services use it."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Column, ColumnElement, Select, bindparam, select, tuple_

from skerry_chassis.database import Database
from skerry_chassis.sealing import Sealer, WrongKey
from skerry_chassis.statements import Row, Rows


@dataclass(frozen=True)
class SealedColumn:
    """Each service lists its own as `SEALED`, in its module `sealed_columns`."""

    column: Column[Any]
    # Makes a value's owner from its row's primary key, as `str.format` does.
    owner: str = "{}"
    rows_in_a_batch: int = 100


@dataclass
class Tally:
    # The values that were found under another key than the first, and of those the ones rewritten.
    outdated: int = 0
    resealed: int = 0
    unreadable: int = 0
    unreadable_tables: set[str] = field(default_factory=set)


async def reseal(database: Database, sealer: Sealer, sealed: SealedColumn, tally: Tally) -> None:
    """One pass. It waits for no lock, so it leaves a row that is in use to a later pass."""
    table, name = sealed.column.table, sealed.column.name
    names = [column.name for column in table.primary_key]
    span = _rows(sealed).where(_key(sealed) >= _bound(sealed, "low"))
    span = span.where(_key(sealed) <= _bound(sealed, "high"))
    locked = span.with_for_update(key_share=True, skip_locked=True)

    def is_outdated(row: Row) -> bool:
        return not sealer.is_current(row[-1], sealed.owner.format(*row[:-1]))

    async for rows in _batches(database, sealed):
        if not (outdated := list(filter(is_outdated, rows))):
            continue
        tally.outdated += len(outdated)
        ends = _values("low", outdated[0][:-1]) | _values("high", outdated[-1][:-1])
        records = []
        async with database.transaction() as tx:
            for *key, data in filter(is_outdated, await tx.execute(locked, ends)):
                owner = sealed.owner.format(*key)
                try:
                    data = sealer.seal(sealer.open(data, owner), owner)
                except WrongKey:
                    tally.unreadable += 1
                    tally.unreadable_tables.add(f"{database.schema}.{table.name}")
                else:
                    records.append({**dict(zip(names, key, strict=True)), name: data})
            tx.update(table, records)
        tally.resealed += len(records)


async def _batches(database: Database, sealed: SealedColumn) -> AsyncIterator[Rows]:
    later = _rows(sealed).where(_key(sealed) > _bound(sealed, "after"))
    rows = await database.execute(_rows(sealed))
    while rows:
        yield rows
        rows = await database.execute(later, _values("after", rows[-1][:-1]))


def _rows(sealed: SealedColumn) -> Select[Any]:
    key = sealed.column.table.primary_key
    return select(*key, sealed.column).order_by(*key).limit(sealed.rows_in_a_batch)


def _key(sealed: SealedColumn) -> ColumnElement[Any]:
    return tuple_(*sealed.column.table.primary_key)


def _bound(sealed: SealedColumn, prefix: str) -> ColumnElement[Any]:
    columns = enumerate(sealed.column.table.primary_key)
    return tuple_(*(bindparam(f"{prefix}{n}", type_=column.type) for n, column in columns))


def _values(prefix: str, key: Sequence[Any]) -> dict[str, Any]:
    return {f"{prefix}{n}": value for n, value in enumerate(key)}
