"""Spend, for Prometheus."""

from itertools import starmap
from typing import Final

from sqlalchemy import func, select

from skerry_chassis.database import Database
from skerry_chassis.metrics import Gauge
from skerry_chassis.times import utc_now
from skerry_metering.ledger import Span
from skerry_metering.report_store import snapshot
from skerry_metering.tables import project_days, spans

_NANOS_IN_A_DOLLAR: Final = 10**9
_CLOSED = (
    select(project_days.c.project, func.sum(project_days.c.cost_nanos))
    .where(~project_days.c.is_run)
    .group_by(project_days.c.project)
)
_OPEN = select(spans).where(spans.c.end_time.is_(None))


async def count_spend(database: Database) -> list[Gauge]:
    # Not a counter: a corrected estimate lowers it, which Prometheus would take for a reset.
    total = Gauge("skerry_spend_usd", "What instances have cost so far.", ("project",))
    rate = Gauge("skerry_spend_usd_per_hour", "What instances cost now.", ("project",))
    of_runs = Gauge("skerry_run_spend_usd_per_hour", "The part of that in runs.", ("project",))
    async with snapshot(database) as tx:
        closed, accruing = await tx.execute(_CLOSED), await tx.execute(_OPEN)
    now = utc_now()
    for project, nanos in closed:
        total.add(int(nanos), project)
    for span in starmap(Span, accruing):
        if span.run_id:
            of_runs.add(span.hourly_nanos, span.project)
        else:
            rate.add(span.hourly_nanos, span.project)
            total.add(span.accrued(now).cost_nanos, span.project)
    projects = {*total.values, *of_runs.values}
    for gauge in (total, rate, of_runs):
        gauge.values = {one: gauge.values[one] / _NANOS_IN_A_DOLLAR for one in projects}
    return [total, rate, of_runs]
