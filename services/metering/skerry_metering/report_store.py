"""The SQL that reports, exports and budgets read by."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import date, datetime
from functools import cache
from itertools import starmap

from sqlalchemy import TextClause, bindparam, select, text

from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.statements import Rows
from skerry_chassis.transaction import Transaction
from skerry_metering.ledger import DAY, Span, midnight
from skerry_metering.periods import Period
from skerry_metering.reports import Report
from skerry_metering.rollups import NEVER, Sums
from skerry_metering.tables import IS_LONG, SUMS, spans

_ONE_SNAPSHOT = text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
_OF_PROJECTS = select(spans).where(among(spans.c.project, "projects"))
_OPEN = _OF_PROJECTS.where(spans.c.end_time.is_(None))
_BEGUN = _OF_PROJECTS.where(spans.c.start_time < bindparam("end"))
# Those that end soon after a period are found by their end, and the others are few.
_ENDING_SOON = _BEGUN.where(spans.c.end_time.between(bindparam("start"), bindparam("soon")))
_ENDING_LATE = _BEGUN.where(text(IS_LONG), spans.c.end_time > bindparam("soon"))
_FIRST_DAY = text(
    "SELECT min(day) FROM project_days WHERE project = ANY(CAST(:projects AS text[]))"
)


@cache
def _totals_by(label: str) -> TextClause:
    """`label` is one of `reports.LABELS`. Samples are kept by whole days, so count for any part."""
    is_of_runs = label in ("run_name", "tags")
    whole = "FILTER (WHERE day >= :first_whole AND day < :last_whole)"
    sums = [f"coalesce(sum({name}) {whole * (n < 3)}, 0)" for n, name in enumerate(SUMS)]
    run_id = "CAST(run_id AS text)" if label == "run_name" else "CAST('' AS text)"
    return text(f"""
        SELECT {label}, {run_id}, {"1 = 1" if is_of_runs else "is_run"}, {", ".join(sums)}
        FROM {"run_days" if is_of_runs else "project_days"}
        WHERE project = ANY(CAST(:projects AS text[])) AND day >= :first AND day < :last
        GROUP BY 1, 2, 3
    """)


@contextlib.asynccontextmanager
async def snapshot(database: Database) -> AsyncIterator[Transaction]:
    """In it, a span that closes meanwhile is counted exactly once."""
    async with database.transaction() as tx:
        await tx.execute(_ONE_SNAPSHOT)
        yield tx


async def fill(
    database: Database, report: Report, projects: Sequence[str], period: Period, now: datetime
) -> None:
    # A period that goes up to now has all of today's closed spans in it.
    closed = Period(period.start, NEVER) if period.end >= now else period
    names = ("first", "last", "first_whole", "last_whole")
    values = {
        "projects": projects,
        **dict(zip(names, (*closed.days_touched, *closed.whole_days), strict=True)),
    }
    async with snapshot(database) as tx:
        days = await tx.execute(_totals_by("day"), values)
        groups = (
            days if report.label == "day" else await tx.execute(_totals_by(report.label), values)
        )
        parts = [(await closed_spans(tx, projects, edge), edge) for edge in closed.edges]
        parts.append((await open_spans(tx, projects), Period(period.start, min(period.end, now))))
    await asyncio.to_thread(_add_all, report, days, groups, parts)


async def open_spans(tx: Database | Transaction, projects: Sequence[str]) -> list[Span]:
    return list(starmap(Span, await tx.execute(_OPEN, {"projects": projects})))


async def closed_spans(tx: Transaction, projects: Sequence[str], period: Period) -> list[Span]:
    """Those that may have a part in the period, which is at most a day."""
    values = {
        "projects": projects,
        "start": period.start,
        "end": period.end,
        "soon": period.end + DAY,
    }
    rows = [*await tx.execute(_ENDING_SOON, values), *await tx.execute(_ENDING_LATE, values)]
    return list(starmap(Span, rows))


async def first_time(database: Database, projects: Sequence[str], now: datetime) -> datetime:
    """Nothing was spent before it."""
    async with snapshot(database) as tx:
        first: date | None = (await tx.execute(_FIRST_DAY, {"projects": projects}))[0][0]
        starts = [span.start_time for span in await open_spans(tx, projects)]
    return min([midnight(first) if first else now, *starts])


def _add_all(
    report: Report, days: Rows, groups: Rows, parts: list[tuple[list[Span], Period]]
) -> None:
    for day, _, is_run, *sums in days:
        if any(sums):
            report.add_to_day(day.isoformat(), is_run, Sums(*map(int, sums)))
    for value, run_id, is_run, *sums in groups:
        if any(sums):
            report.add_to_group(str(value), run_id, is_run, Sums(*map(int, sums)))
    for some, period in parts:
        for span in some:
            report.add_span(span, period)
