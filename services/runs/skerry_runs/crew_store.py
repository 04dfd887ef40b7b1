"""The SQL for steered runs. A run's row is the lock on all that belongs to it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import starmap

from sqlalchemy import func, select

from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_runs.crew import Crew
from skerry_runs.model import Queue, Run, Service, Tally, Task
from skerry_runs.progress import newly_owed, owed
from skerry_runs.store import LATEST, RUN_COLUMNS, job_and_attempt, run_topic
from skerry_runs.tables import attempts, events, jobs, runs, services, tallies

_LOCK = (
    select(*RUN_COLUMNS)
    .where(among(runs.c.id, "ids"))
    .order_by(runs.c.id)
    .with_for_update(key_share=True)
)
_SERVICES = select(services).where(among(services.c.run_id, "ids"))
_TALLIES = select(tallies).where(among(tallies.c.run_id, "ids"))
_TASKS = select(jobs, attempts).select_from(jobs.join(attempts, LATEST))
_TASKS_OF_RUNS = _TASKS.where(among(jobs.c.run_id, "ids")).order_by(jobs.c.replica, jobs.c.node)
_TASKS_BY_ATTEMPT = _TASKS.where(among(attempts.c.id, "ids"))
_JOBS_ON = (
    select(attempts.c.instance_id, func.count())
    .where(
        among(attempts.c.instance_id, "ids"),
        attempts.c.end_time.is_(None),
        attempts.c.leave_time.is_(None),
    )
    .group_by(attempts.c.instance_id)
)


class Crews:
    """The crews of one transaction."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._loaded: dict[str, Crew] = {}

    async def lock(self, run_ids: Sequence[str], only: Sequence[str] | None = None) -> list[Crew]:
        """With `only`, the crews have just the jobs whose latest attempts have those IDs."""
        ids = {"ids": run_ids}
        found = [Run(*row) for row in await self._tx.execute(_LOCK, ids)]
        now = utc_now()
        crews = {run.id: Crew(run, now) for run in found}
        for service in await read_services(self._tx, run_ids):
            crews[service.run_id].service = service
        if any(crew.service is None for crew in crews.values()):
            for tally in starmap(Tally, await self._tx.execute(_TALLIES, ids)):
                crews[tally.run_id].tally = tally
        query = (_TASKS_OF_RUNS, ids) if only is None else (_TASKS_BY_ATTEMPT, {"ids": only})
        for job, attempt in map(job_and_attempt, await self._tx.execute(*query)):
            if crew := crews.get(job.run_id):
                crew.tasks[job.id] = Task(crew.run, job, attempt)
        self._loaded |= {id_: replace(one, tasks=dict(one.tasks)) for id_, one in crews.items()}
        return list(crews.values())

    async def jobs_on(self, instance_ids: Iterable[str]) -> dict[str, int]:
        """How many jobs of any run are on each host to stay."""
        ids = list(instance_ids)
        rows = await self._tx.execute(_JOBS_ON, {"ids": ids}) if ids else []
        return {row[0]: row[1] for row in rows}

    def is_new(self, task: Task) -> bool:
        old = self._loaded[task.run.id].tasks.get(task.job.id)
        return old is None or old.attempt.id != task.attempt.id

    def save(self, crew: Crew) -> bool:
        """Write what has changed, and return whether anything has."""
        tx, old = self._tx, self._loaded[crew.run.id]
        if crew.run != old.run:
            tx.update(runs, [vars(crew.run)])
        if crew.service and crew.service != old.service:
            tx.update(services, [vars(crew.service)])
        if crew.tally and crew.tally != old.tally:
            tx.update(tallies, [vars(crew.tally)])
        for task in crew:
            self._save_task(old.tasks.get(task.job.id), task)
        tx.insert(events, [vars(event) for event in crew.events])
        has_changed = (crew.run, crew.service, crew.tasks) != (old.run, old.service, old.tasks)
        if has_changed:
            tx.announce([run_topic(crew.run.id)])
        return has_changed

    def _save_task(self, old: Task | None, new: Task) -> None:
        if new is old:
            return
        tx, queue = self._tx, None
        if old is None:
            tx.insert(jobs, [vars(new.job)])
        elif new.job != old.job:
            tx.update(jobs, [vars(new.job)])
        if old is None or old.attempt.id != new.attempt.id:
            tx.insert(attempts, [vars(new.attempt)])
            queue = owed(new.attempt)
        elif new.attempt != old.attempt:
            tx.update(attempts, [vars(new.attempt)])
            queue = newly_owed(old.attempt, new.attempt)
        if queue:
            tx.wake(queue, new.attempt.id)


async def read_services(reader: Database | Transaction, run_ids: Sequence[str]) -> list[Service]:
    return [Service(*row) for row in await reader.execute(_SERVICES, {"ids": run_ids})]


async def change(
    database: Database,
    run_ids: Sequence[str],
    decide: Callable[[Crew], None],
    only: Sequence[str] | None = None,
) -> None:
    """Commit a change to each run, and have it steered from there."""
    async with database.transaction() as tx:
        crews = Crews(tx)
        for crew in await crews.lock(run_ids, only):
            decide(crew)
            if crews.save(crew):
                tx.wake(Queue.STEER, crew.run.id)
