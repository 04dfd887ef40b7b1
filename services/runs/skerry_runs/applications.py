"""A run that is about to be stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from asyncpg import UniqueViolationError

from skerry.gateway.v1.gateway_pb2 import User
from skerry.runs.v1.spec_pb2 import RUN_TYPE_SERVICE, RunSpec
from skerry_chassis.database import Database
from skerry_chassis.ids import new_id
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_runs import progress, revising, schedules
from skerry_runs.model import Attempt, Job, Queue, Revision, Run, Service, Status, Tally, Task
from skerry_runs.pictures import Picture
from skerry_runs.rounds import awaiting_schedule, has_rounds
from skerry_runs.specs import Specs
from skerry_runs.tables import attempts, events, jobs, runs, services, tallies


@dataclass(frozen=True)
class Application:
    # For a steered run, its job only shows what its jobs will ask for.
    task: Task
    spec: RunSpec
    request_id: str
    digest: bytes

    @property
    def picture(self) -> Picture:
        task = self.task
        if not task.run.steered:
            return Picture(task.run, jobs={task.job: [task.attempt]})
        if self.spec.type != RUN_TYPE_SERVICE:
            return Picture(task.run)
        return Picture(task.run, revising.with_spec(Service(task.run.id), self.spec))


def new_task(project: str, user: User, spec: RunSpec, trace: str = "") -> Task:
    now = utc_now()
    run = Run(
        new_id(), project, spec.name, user.name, spec.type, 1, now, by_admin=user.admin, trace=trace
    )
    job = Job(new_id(), run.id, run.revision)
    attempt = Attempt(new_id(), job.id, run.id, number=1, create_time=now, by_admin=user.admin)
    task = progress.applied(Task(run, job, attempt), now)
    if spec.type != RUN_TYPE_SERVICE and not has_rounds(spec):
        return task
    run = replace(task.run, steered=True)
    if time := schedules.next_start(spec.schedule, now):
        message = awaiting_schedule(spec, time)
        run = replace(run, status=Status.WAITING, message=message, next_start_time=time)
    history = tuple(replace(event, attempt_id=None, status=run.status) for event in task.events)
    return replace(task, run=run, events=history)


async def add_all(database: Database, specs: Specs, new: Sequence[Application]) -> bool:
    """Add all, or none if one's name or request ID is taken."""
    try:
        async with database.transaction() as tx:
            for one in new:
                _add(tx, specs, one)
    except UniqueViolationError:
        return False
    return True


def _add(tx: Transaction, specs: Specs, new: Application) -> None:
    task, run = new.task, new.task.run
    request = {"request_id": new.request_id or None, "request_digest": new.digest}
    tx.insert(runs, [{**vars(run), **request}])
    specs.add(tx, Revision(run.id, 1, run.create_time, run.user_name, run.by_admin), new.spec)
    tx.insert(events, [vars(event) for event in task.events])
    if run.steered:
        if service := new.picture.service:
            tx.insert(services, [vars(service)])
        else:
            tx.insert(tallies, [vars(Tally(run.id))])
        tx.wake(Queue.STEER, run.id)
    else:
        tx.insert(jobs, [vars(task.job)])
        tx.insert(attempts, [vars(task.attempt)])
        tx.wake(Queue.CAPACITY, task.attempt.id)
