"""The SQL that records which hosts a transaction changes, and finds those changed since a moment.

A sequence would skip a row that commits late. So a change bears its transaction's number, and a
moment is the lowest number that may still have been open then.
"""

from datetime import datetime
from typing import Final, NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, literal_column, select
from sqlalchemy.dialects.postgresql import insert

from skerry_chassis.bulk import Shape
from skerry_chassis.transaction import Transaction
from skerry_fleets.tables import host_changes


class Moment(NamedTuple):
    # Numbers may go back when a standby takes over, so they compare only within one server's life.
    server_start: datetime
    horizon: int


def _number(transaction: str) -> ColumnElement[int]:
    return literal_column(f"CAST(CAST({transaction} AS text) AS bigint)")


NOW: Final = (func.pg_postmaster_start_time(), _number("pg_snapshot_xmin(pg_current_snapshot())"))
# A restored row may bear a number that this server has yet to reach.
SINCE: Final = select(host_changes.c.instance_id).where(
    host_changes.c.writer.between(
        bindparam("horizon"), _number("pg_snapshot_xmax(pg_current_snapshot())")
    )
)

_CHANGED = Shape("changed", host_changes, ("instance_id",))
_OURS = _number("pg_current_xact_id()")
_NOTE = (
    insert(host_changes)
    .from_select(["instance_id", "writer"], select(_CHANGED.rows(), _OURS).distinct())
    .on_conflict_do_update(index_elements=["instance_id"], set_={"writer": _OURS})
)


def note(tx: Transaction, instance_id: str) -> None:
    tx.hold(_NOTE, _CHANGED, [{"instance_id": instance_id}])
