"""What becomes of active runs in a database that was restored from a backup."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from skerry_chassis.database import Database
from skerry_runs import progress, store
from skerry_runs.model import Reason, Status, Task
from skerry_runs.tables import attempts, runs

BATCH = 500
_UNBEGUN = (Status.QUEUED, Status.PROVISIONING)
_WHY = (
    "Skerry was restored from a backup in which this had yet to begin. It may have run since, "
    "so it was not started."
)
_ACTIVE_RUNS = (
    select(runs.c.project, runs.c.name, runs.c.status)
    .where(runs.c.finish_time.is_(None))
    .order_by(runs.c.project, runs.c.name)
)
_ACTIVE_ATTEMPTS = select(attempts.c.id).where(attempts.c.end_time.is_(None))


@dataclass(frozen=True)
class ActiveRuns:
    """Each as PROJECT/NAME."""

    unbegun: list[str]
    running: list[str]
    waiting: list[str]  # For a retry, a schedule or a request.


async def active_runs(database: Database) -> ActiveRuns:
    rows = await database.execute(_ACTIVE_RUNS)

    def names(*statuses: Status) -> list[str]:
        return [f"{project}/{name}" for project, name, status in rows if status in statuses]

    return ActiveRuns(
        names(*_UNBEGUN), names(Status.RUNNING, Status.STOPPING), names(Status.WAITING)
    )


async def interrupt_unbegun(database: Database, ids: list[str] | None) -> None:
    """Of these attempts, or of all. The server that was backed up may have gone on to run them."""
    if ids is None:
        ids = [id_ for (id_,) in await database.execute(_ACTIVE_ATTEMPTS)]
    for start in range(0, len(ids), BATCH):
        await store.advance(database, ids[start : start + BATCH], _interrupt)


def _interrupt(task: Task, now: datetime) -> Task:
    if task.attempt.status not in _UNBEGUN:
        return task
    return progress.stop_for(task, now, reason=Reason.INTERRUPTED, why=_WHY)
