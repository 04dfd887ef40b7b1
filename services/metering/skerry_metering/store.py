"""The ledger's SQL."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Executable, bindparam, func, null, select, text, union_all

from skerry_chassis.bulk import among, insert_rows, update_rows
from skerry_chassis.database import Database
from skerry_metering.ledger import Amount, Span, newer_versions, total_changes
from skerry_metering.tables import run_totals, spans

# A span that is not stored yet has no row to lock, so writers take turns.
_TAKE_TURN = select(func.pg_advisory_xact_lock(func.hashtext("skerry:ledger")))
_STORED = select(spans).where(among(spans.c.id, "ids"))
_ADD_TO_TOTALS = text("""
    INSERT INTO run_totals (run_id, project, cost_nanos, micros)
    SELECT * FROM unnest(
        CAST(:run_ids AS uuid[]), CAST(:projects AS text[]),
        CAST(:costs AS bigint[]), CAST(:micros AS bigint[])
    )
    ON CONFLICT (run_id) DO UPDATE SET
        cost_nanos = run_totals.cost_nanos + excluded.cost_nanos,
        micros = run_totals.micros + excluded.micros
""")

# One statement, so that a span which closes meanwhile is counted exactly once.
_READ: Executable = union_all(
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
        stored = {row.id: Span(*row) for row in rows}
        newer = newer_versions(stored, arriving)
        await insert_rows(tx, spans, [vars(span) for span in newer if span.id not in stored])
        await update_rows(tx, spans, [vars(span) for span in newer if span.id in stored])
        if changes := total_changes(stored, newer):
            values = {
                "run_ids": [run_id for run_id, _ in changes],
                "projects": [project for _, project in changes],
                "costs": [amount.cost_nanos for amount in changes.values()],
                "micros": [amount.micros for amount in changes.values()],
            }
            await tx.execute(_ADD_TO_TOTALS, values)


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
            reading.closed_totals[str(run_id)] = Amount(cost_nanos, micros)
    return reading
