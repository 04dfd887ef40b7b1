"""The ledger's SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap

from sqlalchemy import bindparam, func, null, select, union_all

from skerry_chassis.bulk import Shape, among, insert_all
from skerry_chassis.database import Database
from skerry_chassis.statements import Statement
from skerry_metering.ledger import Amount, Span, newer_versions, total_changes
from skerry_metering.tables import run_totals, spans

# A span that is not stored yet has no row to lock, so writers take turns.
_TAKE_TURN = select(func.pg_advisory_xact_lock(func.hashtext("skerry:ledger")))
_STORED = select(spans).where(among(spans.c.id, "ids"))
_CHANGES = Shape("add", run_totals, ("run_id", "project", "cost_nanos", "micros"))
_NEW_TOTALS = insert_all(_CHANGES)
_ADD_TO_TOTALS = _NEW_TOTALS.on_conflict_do_update(
    index_elements=["run_id"],
    set_={
        name: run_totals.c[name] + _NEW_TOTALS.excluded[name] for name in ("cost_nanos", "micros")
    },
)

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
        await tx.execute(_TAKE_TURN)
        rows = await tx.execute(_STORED, {"ids": [span.id for span in arriving]})
        stored = {span.id: span for span in starmap(Span, rows)}
        newer = newer_versions(stored, arriving)
        tx.insert(spans, [vars(span) for span in newer if span.id not in stored])
        tx.update(spans, [vars(span) for span in newer if span.id in stored])
        changes = [
            {"run_id": run_id, "project": project, **vars(amount)}
            for (run_id, project), amount in total_changes(stored, newer).items()
        ]
        tx.hold(_ADD_TO_TOTALS, _CHANGES, changes)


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
