"""The SQL for moving attempts on, for requests and for events."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from datetime import datetime

from sqlalchemy import bindparam, select, union_all

from skerry.fleets.v1.internal_pb2 import Grant
from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.records import from_row
from skerry_chassis.statements import Row
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_runs.model import Attempt, Event, Job, Queue, Run, Task
from skerry_runs.progress import newly_owed
from skerry_runs.tables import attempts, events, jobs, run_requests, runs

NEWEST = 2**63 - 1

RUN_COLUMNS = [runs.c[field.name] for field in fields(Run)]
LATEST = (attempts.c.job_id == jobs.c.id) & (attempts.c.number == jobs.c.attempt_number)
_JOB_AT = len(RUN_COLUMNS)
_JOB_WIDTH = len(jobs.c)

_BY_ATTEMPTS = (
    select(*RUN_COLUMNS, jobs, attempts)
    .select_from(runs.join(jobs).join(attempts))
    .where(among(attempts.c.id, "ids"))
)
# Locking every joined row makes PostgreSQL return their latest versions after a wait.
_LOCKED = _BY_ATTEMPTS.order_by(runs.c.id).with_for_update(key_share=True)
_BY_REQUEST = union_all(
    *(
        select(run_id, digest).where(
            run_id.table.c.project == bindparam("project"),
            run_id.table.c.request_id == bindparam("request_id"),
        )
        for run_id, digest in [
            (runs.c.id, runs.c.request_digest),
            (run_requests.c.run_id, run_requests.c.digest),
        ]
    )
)

_GRANTS = (
    select(jobs.c.run_id, attempts.c.packed_grant)
    .select_from(jobs.join(attempts, LATEST))
    .where(among(jobs.c.run_id, "ids"))
    .order_by(jobs.c.node)
)

_EVENTS = (
    select(events)
    .where(events.c.position < bindparam("before"))
    .order_by(events.c.position.desc())
    .limit(bindparam("size"))
)
_EVENTS_OF_PROJECT = _EVENTS.where(events.c.project == bindparam("owner"))
_EVENTS_OF_RUN = _EVENTS.where(events.c.run_id == bindparam("owner"))


def run_topic(run_id: str) -> str:
    return f"run:{run_id}"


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
        tx.insert(events, [vars(event) for task in decided for event in task.events])
        for old, new in pairs:
            if queue := newly_owed(old.attempt, new.attempt):
                tx.wake(queue, new.attempt.id)
            if new.run.steered:
                tx.wake(Queue.STEER, new.run.id)
        tx.announce(run_topic(new.run.id) for _, new in pairs)
    return decided


async def tasks_of_attempts(database: Database, attempt_ids: Sequence[str]) -> list[Task]:
    return [_task(row) for row in await database.execute(_BY_ATTEMPTS, {"ids": attempt_ids})]


async def grants_of_nodes(database: Database, run_ids: set[str]) -> dict[str, list[Grant]]:
    """By run and then by node. One that has yet to be heard of is empty."""
    grants: dict[str, list[Grant]] = {run_id: [] for run_id in run_ids}
    for run_id, packed in (
        await database.execute(_GRANTS, {"ids": list(run_ids)}) if run_ids else []
    ):
        grants[run_id].append(Grant.FromString(packed))
    return grants


async def find_request(
    reader: Database | Transaction, project: str, request_id: str
) -> tuple[str, bytes] | None:
    """The run that a request ID made or changed, and the digest of what was asked for."""
    values = {"project": project, "request_id": request_id}
    rows = await reader.execute(_BY_REQUEST, values) if request_id else []
    return (rows[0][0], rows[0][1]) if rows else None


def add_request(tx: Transaction, run: Run, request_id: str, digest: bytes) -> None:
    if request_id:
        record = {"project": run.project, "request_id": request_id, "run_id": run.id}
        tx.insert_unknown(run_requests, [{**record, "digest": digest}])


async def list_events(
    database: Database, project: str, run_id: str | None, before: int, size: int
) -> list[tuple[int, Event]]:
    values = {"owner": run_id or project, "before": before, "size": size}
    rows = await database.execute(_EVENTS_OF_RUN if run_id else _EVENTS_OF_PROJECT, values)
    return [(row[-1], Event(*row[:-1])) for row in rows]


def _task(row: Row) -> Task:
    job, attempt = job_and_attempt(row[_JOB_AT:])
    return Task(from_row(Run, row[:_JOB_AT]), job, attempt)


def job_and_attempt(row: Row) -> tuple[Job, Attempt]:
    return from_row(Job, row[:_JOB_WIDTH]), from_row(Attempt, row[_JOB_WIDTH:])
