"""Reading runs, with their jobs and attempts, in order to show them."""

from dataclasses import dataclass, field
from typing import Any, Final

from sqlalchemy import Select, bindparam, select, true, tuple_

from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.ids import is_id, is_name
from skerry_chassis.records import from_row
from skerry_chassis.statements import Rows
from skerry_runs.model import Attempt, Job, Run, Service
from skerry_runs.store import LATEST, RUN_COLUMNS, job_and_attempt
from skerry_runs.tables import attempts, jobs, runs, services

JOBS_SHOWN: Final = 100
ATTEMPTS_SHOWN: Final = 100


@dataclass(frozen=True)
class Picture:
    run: Run
    service: Service | None = None
    # Each job with some of its attempts, oldest first.
    jobs: dict[Job, list[Attempt]] = field(default_factory=dict)
    position: int = 0

    @property
    def attempts(self) -> list[Attempt]:
        return [attempt for some in self.jobs.values() for attempt in some]


def _with_jobs(chosen: Select[Any]) -> Select[Any]:
    found = chosen.subquery()
    first = _JOBS.where(jobs.c.run_id == found.c.id).limit(JOBS_SHOWN).lateral()
    parts = found.outerjoin(services, services.c.run_id == found.c.id).outerjoin(first, true())
    return select(found, services, first).select_from(parts).order_by(found.c.position.desc())


_JOBS = (
    select(jobs, attempts)
    .select_from(jobs.join(attempts, LATEST))
    .order_by(jobs.c.replica, jobs.c.node)
)
_RUNS = select(*RUN_COLUMNS, runs.c.position)
_NEWEST_FIRST = _RUNS.where(runs.c.project == bindparam("project")).order_by(runs.c.position.desc())
_BEFORE = _NEWEST_FIRST.where(runs.c.position < bindparam("before")).limit(bindparam("size"))
_BY_ID = _with_jobs(_RUNS.where(runs.c.id == bindparam("name")))
_BY_NAME = _with_jobs(_NEWEST_FIRST.where(runs.c.name == bindparam("name")).limit(1))
_PAGE = _with_jobs(_BEFORE)
_ACTIVE_PAGE = _with_jobs(_BEFORE.where(runs.c.finish_time.is_(None)))

_JOBS_FROM = _JOBS.where(
    jobs.c.run_id == bindparam("id"),
    tuple_(jobs.c.replica, jobs.c.node) >= tuple_(bindparam("replica"), bindparam("node")),
).limit(bindparam("size"))
_EARLIER = (
    select(attempts)
    .join(jobs)
    .where(among(jobs.c.id, "ids"), attempts.c.number > jobs.c.attempt_number - ATTEMPTS_SHOWN)
    .order_by(attempts.c.number)
)
_ATTEMPTS_AFTER = (
    select(attempts)
    .where(attempts.c.job_id == bindparam("id"), attempts.c.number > bindparam("after"))
    .order_by(attempts.c.number)
    .limit(bindparam("size"))
)


async def find(database: Database, project: str, name_or_id: str) -> Picture | None:
    """With each job's latest attempt."""
    # An ID that begins with a letter is a valid name too.
    values = {"project": project, "name": name_or_id}
    rows = await database.execute(_BY_ID, values) if is_id(name_or_id) else []
    # Compared here, or the planner may read the whole project through another index.
    found = [one for one in _pictures(rows) if one.run.project == project]
    if not found and is_name(name_or_id):
        found = _pictures(await database.execute(_BY_NAME, values))
    return found[0] if found else None


async def again(database: Database, run_id: str) -> Picture:
    (picture,) = _pictures(await database.execute(_BY_ID, {"name": run_id}))
    return picture


async def page(
    database: Database, project: str, active_only: bool, before: int, size: int
) -> list[Picture]:
    values = {"project": project, "before": before, "size": size}
    return _pictures(await database.execute(_ACTIVE_PAGE if active_only else _PAGE, values))


async def with_history(database: Database, picture: Picture) -> Picture:
    retried = {job.id: job for job in picture.jobs if job.attempt_number > 1}
    earlier: dict[Job, list[Attempt]] = {job: [] for job in picture.jobs}
    for row in await database.execute(_EARLIER, {"ids": list(retried)}) if retried else []:
        job = retried[(attempt := Attempt(*row)).job_id]
        if attempt.number < job.attempt_number:
            earlier[job].append(attempt)
    whole = {job: earlier[job] + latest for job, latest in picture.jobs.items()}
    return Picture(picture.run, picture.service, whole)


async def jobs_from(
    database: Database, run_id: str, replica: int, node: int, size: int
) -> list[tuple[Job, Attempt]]:
    values = {"id": run_id, "replica": replica, "node": node, "size": size}
    return list(map(job_and_attempt, await database.execute(_JOBS_FROM, values)))


async def attempts_after(database: Database, job_id: str, after: int, size: int) -> list[Attempt]:
    rows = await database.execute(_ATTEMPTS_AFTER, {"id": job_id, "after": after, "size": size})
    return [Attempt(*row) for row in rows]


def _pictures(rows: Rows) -> list[Picture]:
    service_at = len(RUN_COLUMNS) + 1
    job_at = service_at + len(services.c)
    found: dict[str, Picture] = {}
    for row in rows:
        if row[0] not in found:
            service = Service(*row[service_at:job_at]) if row[service_at] else None
            found[row[0]] = Picture(
                from_row(Run, row[: service_at - 1]), service, {}, row[service_at - 1]
            )
        if row[job_at]:
            job, attempt = job_and_attempt(row[job_at:])
            found[row[0]].jobs[job] = [attempt]
    return list(found.values())
