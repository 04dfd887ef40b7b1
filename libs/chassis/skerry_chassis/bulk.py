"""Writing many rows in one statement, as `unnest` of one array per column."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Table, TableValuedAlias, any_, bindparam, cast, column, func, select, update
from sqlalchemy.dialects.postgresql import ARRAY, insert
from sqlalchemy.sql import ColumnElement, Executable

from skerry_chassis.database import Transaction

Rows = Sequence[Mapping[str, Any]]


def among(field: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """Like IN, but one prepared statement serves lists of every length."""
    return field == any_(bindparam(parameter, type_=ARRAY(field.type)))


async def insert_rows(tx: Transaction, table: Table, rows: Rows) -> None:
    if rows:
        await tx.execute(_insert(table, tuple(rows[0])), _arrays(rows))


async def insert_new_rows(tx: Transaction, table: Table, rows: Rows) -> set[Any]:
    """Insert the rows that break no unique index. Returns their primary keys' first column."""
    if not rows:
        return set()
    return {key for (key,) in await tx.execute(_insert_new(table, tuple(rows[0])), _arrays(rows))}


async def update_rows(tx: Transaction, table: Table, rows: Rows) -> None:
    """Write the given columns of rows, each of which includes its primary key."""
    if rows:
        await tx.execute(_update(table, tuple(rows[0])), _arrays(rows))


def _arrays(rows: Rows) -> dict[str, list[Any]]:
    return {f"all_{name}": [row[name] for row in rows] for name in rows[0]}


def _unnest(table: Table, names: tuple[str, ...]) -> TableValuedAlias:
    arrays = [cast(bindparam(f"all_{name}"), ARRAY(table.c[name].type)) for name in names]
    columns = [column(name, table.c[name].type) for name in names]
    return func.unnest(*arrays).table_valued(*columns).render_derived(name="batch")


@cache
def _insert(table: Table, names: tuple[str, ...]) -> Executable:
    return insert(table).from_select(names, select(_unnest(table, names)))


@cache
def _insert_new(table: Table, names: tuple[str, ...]) -> Executable:
    statement = insert(table).from_select(names, select(_unnest(table, names)))
    return statement.on_conflict_do_nothing().returning(table.primary_key.columns[0])


@cache
def _update(table: Table, names: tuple[str, ...]) -> Executable:
    batch = _unnest(table, names)
    return (
        update(table)
        .where(*(key == batch.c[key.name] for key in table.primary_key))
        .values({name: batch.c[name] for name in names if not table.c[name].primary_key})
    )
