"""Active runs, for Prometheus."""

from sqlalchemy import func, select

from skerry_chassis.database import Database
from skerry_chassis.metrics import Gauge
from skerry_runs.tables import runs

_ACTIVE = (
    select(runs.c.project, runs.c.status, func.count())
    .where(runs.c.finish_time.is_(None))
    .group_by(runs.c.project, runs.c.status)
)


async def count_runs(database: Database) -> list[Gauge]:
    active = Gauge("skerry_runs", "Runs that have not finished.", ("project", "status"))
    for project, status, count in await database.execute(_ACTIVE):
        active.add(count, project, status.value)
    return [active]
