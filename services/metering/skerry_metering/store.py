"""The ledger's SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap

from sqlalchemy import Table, bindparam, func, null, select, union_all
from sqlalchemy.sql.dml import UpdateBase

from skerry_chassis.bulk import Shape, among, insert_all, update_all
from skerry_chassis.database import Database
from skerry_chassis.statements import Statement
from skerry_chassis.transaction import Transaction
from skerry_metering.ledger import Amount, Span, newer_versions
from skerry_metering.rollups import Changes
from skerry_metering.tables import SUMS, project_days, run_days, run_totals, spans

# A span that is not stored yet has no row to lock, so writers take turns.
_TAKE_TURN = select(func.pg_advisory_xact_lock(func.hashtext("skerry:ledger")))
_STORED = select(spans).where(among(spans.c.id, "ids"))
_TIMES = Span._fields[: Span._fields.index("rate_nanos")]
_NEW, _MOVED = Shape("new", spans, Span._fields), Shape("moved", spans, _TIMES)
TOPIC = "ledger"


def _adding(table: Table, summed: Sequence[str]) -> tuple[UpdateBase, Shape]:
    shape = Shape("add", table, tuple(table.c.keys()))
    new = insert_all(shape)
    sums = {name: table.c[name] + new.excluded[name] for name in summed}
    return new.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums), shape


_ADD_TO_RUNS = _adding(run_totals, ("cost_nanos", "micros"))
_ADD_TO_PROJECT_DAYS, _ADD_TO_RUN_DAYS = _adding(project_days, SUMS), _adding(run_days, SUMS)

# One statement, so that a span which closes meanwhile is counted exactly once.
_READ: Statement = union_all(
    select(*(null() for _ in run_totals.c), spans).where(
        spans.c.project == bindparam("project"),
        among(spans.c.id, "span_ids")
        | (among(spans.c.run_id, "run_ids") & spans.c.end_time.is_(None)),
    ),
    select(run_totals, *(null() for _ in spans.c)).where(
        run_totals.c.project == bindparam("project"), among(run_totals.c.run_id, "run_ids")
    ),
)


@dataclass(frozen=True)
class Reading:
    closed_totals: dict[str, Amount]
    spans: list[Span]


async def record(database: Database, arriving: Sequence[Span]) -> None:
    async with database.transaction() as tx:
        await take_turn(tx)
        stored = await spans_by_id(tx, [span.id for span in arriving])
        newer = [_as_first_stored(span, stored) for span in newer_versions(stored, arriving)]
        tx.hold_rows(insert_all(_NEW), _NEW, [span for span in newer if span.id not in stored])
        tx.hold_rows(update_all(_MOVED), _MOVED, [span for span in newer if span.id in stored])
        (changes := Changes()).replace_spans(stored, newer)
        add_changes(tx, changes)
        tx.announce([TOPIC] if newer else [])


async def take_turn(tx: Transaction) -> None:
    """Every writer of totals begins with this."""
    await tx.execute(_TAKE_TURN)


async def spans_by_id(tx: Transaction, span_ids: Sequence[str]) -> dict[str, Span]:
    return {span.id: span for span in starmap(Span, await tx.execute(_STORED, {"ids": span_ids}))}


def add_changes(tx: Transaction, changes: Changes) -> None:
    totals = [
        {"run_id": run_id, "project": project, "cost_nanos": sums.cost_nanos, "micros": sums.micros}
        for (run_id, project), sums in changes.run_totals.items()
    ]
    tx.hold(*_ADD_TO_RUNS, totals)
    tx.hold(*_ADD_TO_PROJECT_DAYS, [k._asdict() | vars(v) for k, v in changes.project_days.items()])
    tx.hold(*_ADD_TO_RUN_DAYS, [k._asdict() | vars(v) for k, v in changes.run_days.items()])


def _as_first_stored(span: Span, stored: dict[str, Span]) -> Span:
    old = stored.get(span.id)
    return span if old is None else Span._make(span[: len(_TIMES)] + old[len(_TIMES) :])


async def read(
    database: Database, project: str, run_ids: Sequence[str], span_ids: Sequence[str]
) -> Reading:
    """The runs' closed totals and open spans, and the spans that are named."""
    values = {"project": project, "run_ids": list(run_ids), "span_ids": list(span_ids)}
    reading = Reading({}, [])
    for run_id, _, cost_nanos, micros, *span in await database.execute(_READ, values):
        if run_id is None:
            reading.spans.append(Span(*span))
        else:
            reading.closed_totals[run_id] = Amount(cost_nanos, micros)
    return reading
