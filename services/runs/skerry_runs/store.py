"""The SQL for runs, jobs, attempts and events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime

from asyncpg import UniqueViolationError
from sqlalchemy import bindparam, select

from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.ids import is_id, is_name
from skerry_chassis.statements import Row
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_runs.model import Attempt, Event, Job, Queue, Run, Task
from skerry_runs.progress import newly_owed
from skerry_runs.tables import attempts, events, jobs, revisions, runs, upload_uses

NEWEST = 2**63 - 1

_RUN_COLUMNS = [runs.c[field.name] for field in fields(Run)]
_JOB_AT = len(_RUN_COLUMNS)
_ATTEMPT_AT = _JOB_AT + len(jobs.c)

_TASKS = select(*_RUN_COLUMNS, jobs, attempts, runs.c.position).select_from(
    runs.join(jobs).join(attempts)
)
_OF_PROJECT = _TASKS.where(runs.c.project == bindparam("project"))
_NEWEST_FIRST = _OF_PROJECT.order_by(runs.c.position.desc())
_BY_ATTEMPTS = _TASKS.where(among(attempts.c.id, "ids"))
_BY_ID = _TASKS.where(runs.c.id == bindparam("name"))
_BY_NAME = _NEWEST_FIRST.where(runs.c.name == bindparam("name")).limit(1)
_PAGE = _NEWEST_FIRST.where(runs.c.position < bindparam("before")).limit(bindparam("size"))
_ACTIVE_PAGE = _PAGE.where(runs.c.finish_time.is_(None))
# Locking every joined row makes PostgreSQL return their latest versions after a wait.
_LOCKED = _BY_ATTEMPTS.order_by(runs.c.id).with_for_update(key_share=True)
_BY_REQUEST = select(runs.c.id, runs.c.request_digest).where(
    runs.c.project == bindparam("project"), runs.c.request_id == bindparam("request_id")
)

_EVENTS = (
    select(events)
    .where(events.c.position < bindparam("before"))
    .order_by(events.c.position.desc())
    .limit(bindparam("size"))
)
_EVENTS_OF_PROJECT = _EVENTS.where(events.c.project == bindparam("owner"))
_EVENTS_OF_RUN = _EVENTS.where(events.c.run_id == bindparam("owner"))


@dataclass(frozen=True)
class NewTask:
    task: Task
    sealed_spec: bytes
    request_id: str | None
    request_digest: bytes
    uploads: set[str]


def run_topic(run_id: str) -> str:
    return f"run:{run_id}"


async def add_tasks(database: Database, new: Sequence[NewTask]) -> bool:
    """Add all, or none if one's name or request ID is taken."""
    try:
        async with database.transaction() as tx:
            for one in new:
                _add_task(tx, one)
    except UniqueViolationError:
        return False
    return True


def _add_task(tx: Transaction, new: NewTask) -> None:
    run = new.task.run
    tx.insert(
        runs, [{**vars(run), "request_id": new.request_id, "request_digest": new.request_digest}]
    )
    tx.insert(
        revisions, [{"run_id": run.id, "revision": run.revision, "sealed_spec": new.sealed_spec}]
    )
    tx.insert(upload_uses, [{"digest": digest, "run_id": run.id} for digest in new.uploads])
    tx.insert(jobs, [vars(new.task.job)])
    tx.insert(attempts, [vars(new.task.attempt)])
    _add_events(tx, [new.task])
    tx.wake(Queue.CAPACITY, new.task.attempt.id)


async def advance(
    database: Database, attempt_ids: Sequence[str], decide: Callable[[Task, datetime], Task]
) -> list[Task]:
    """Lock the attempts' tasks, decide on each, and commit what changed. Returns them all."""
    async with database.transaction() as tx:
        loaded = [_task(row) for row in await tx.execute(_LOCKED, {"ids": attempt_ids})]
        now = utc_now()
        decided = [decide(task, now) for task in loaded]
        pairs = [(old, new) for old, new in zip(loaded, decided, strict=True) if new is not old]
        tx.update(runs, [vars(new.run) for old, new in pairs if new.run != old.run])
        tx.update(jobs, [vars(new.job) for old, new in pairs if new.job != old.job])
        tx.update(attempts, [vars(new.attempt) for _, new in pairs])
        _add_events(tx, decided)
        for old, new in pairs:
            if queue := newly_owed(old.attempt, new.attempt):
                tx.wake(queue, new.attempt.id)
        tx.announce(run_topic(new.run.id) for _, new in pairs)
    return decided


async def tasks_of_attempts(database: Database, attempt_ids: Sequence[str]) -> list[Task]:
    return [_task(row) for row in await database.execute(_BY_ATTEMPTS, {"ids": attempt_ids})]


async def find_task(database: Database, project: str, name_or_id: str) -> Task | None:
    # An ID that begins with a letter is a valid name too.
    values = {"project": project, "name": name_or_id}
    rows = await database.execute(_BY_ID, values) if is_id(name_or_id) else []
    # Compared here, or the planner may read the whole project through another index.
    found = [task for task in map(_task, rows) if task.run.project == project]
    if not found and is_name(name_or_id):
        found = [_task(row) for row in await database.execute(_BY_NAME, values)]
    return found[0] if found else None


async def find_request(
    database: Database, project: str, request_id: str
) -> tuple[str, bytes] | None:
    """The run that a request ID made, and the digest of what was asked for."""
    rows = await database.execute(_BY_REQUEST, {"project": project, "request_id": request_id})
    return (rows[0][0], rows[0][1]) if rows else None


async def list_tasks(
    database: Database, project: str, active_only: bool, before: int, size: int
) -> list[tuple[int, Task]]:
    values = {"project": project, "before": before, "size": size}
    rows = await database.execute(_ACTIVE_PAGE if active_only else _PAGE, values)
    return [(row[-1], _task(row)) for row in rows]


async def list_events(
    database: Database, project: str, run_id: str | None, before: int, size: int
) -> list[tuple[int, Event]]:
    values = {"owner": run_id or project, "before": before, "size": size}
    rows = await database.execute(_EVENTS_OF_RUN if run_id else _EVENTS_OF_PROJECT, values)
    return [(row[-1], Event(*row[:-1])) for row in rows]


def _add_events(tx: Transaction, tasks: Sequence[Task]) -> None:
    tx.insert(events, [vars(event) for task in tasks for event in task.events])


def _task(row: Row) -> Task:
    return Task(Run(*row[:_JOB_AT]), Job(*row[_JOB_AT:_ATTEMPT_AT]), Attempt(*row[_ATTEMPT_AT:-1]))
