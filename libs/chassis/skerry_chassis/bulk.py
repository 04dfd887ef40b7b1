"""Statements that write many rows at once, as `unnest` of one array per column."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    Table,
    TableValuedAlias,
    any_,
    bindparam,
    cast,
    column,
    delete,
    func,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY, Insert, insert
from sqlalchemy.sql import ClauseElement, ColumnElement
from sqlalchemy.sql.dml import UpdateBase

Records = Sequence[Mapping[str, Any]]


class Shape(NamedTuple):
    """The columns that a write sets. Its label keeps its parameters apart from other writes'."""

    label: str
    table: Table
    names: tuple[str, ...]

    def rows(self) -> TableValuedAlias:
        types = {name: self.table.c[name].type for name in self.names}
        arrays = [cast(bindparam(self._parameter(name)), ARRAY(types[name])) for name in types]
        columns = [column(name, type_) for name, type_ in types.items()]
        return func.unnest(*arrays).table_valued(*columns).render_derived(name="batch")

    def values(self, records: Records) -> dict[str, list[Any]]:
        return {self._parameter(name): [one[name] for one in records] for name in self.names}

    def values_of_rows(self, rows: Sequence[Sequence[Any]]) -> dict[str, Any]:
        """Each row begins with the shape's columns, in their order."""
        return dict(zip(map(self._parameter, self.names), zip(*rows, strict=True), strict=False))

    def _parameter(self, name: str) -> str:
        return f"{self.label}_{self.table.name}_{name}"


def among(field: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """Like IN, but one prepared statement serves lists of every length."""
    return field == any_(bindparam(parameter, type_=ARRAY(field.type)))


@cache
def insert_all(shape: Shape) -> Insert:
    return insert(shape.table).from_select(shape.names, select(shape.rows()))


@cache
def insert_unknown(shape: Shape) -> Insert:
    return insert_all(shape).on_conflict_do_nothing()


@cache
def upsert_all(shape: Shape) -> Insert:
    statement, keys = insert_all(shape), [key.name for key in shape.table.primary_key]
    changes = {name: statement.excluded[name] for name in shape.names if name not in keys}
    return statement.on_conflict_do_update(index_elements=keys, set_=changes)


@cache
def update_all(shape: Shape) -> UpdateBase:
    table, batch = shape.table, shape.rows()
    return (
        update(table)
        .where(*(key == batch.c[key.name] for key in table.primary_key))
        .values({name: batch.c[name] for name in shape.names if not table.c[name].primary_key})
    )


@cache
def delete_all(shape: Shape) -> UpdateBase:
    batch = shape.rows()
    return delete(shape.table).where(
        *(shape.table.c[name] == batch.c[name] for name in shape.names)
    )


@cache
def combined(writes: tuple[UpdateBase, ...]) -> ClauseElement:
    """A round trip costs far more than a row, so a transaction's writes go as one statement."""
    return select(1).add_cte(*(write.cte(f"write_{n}") for n, write in enumerate(writes)))
