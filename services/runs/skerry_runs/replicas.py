"""One replica's life: it is started, replaced when it crashes, and drained before it is stopped."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Final

from skerry.fleets.v1.internal_pb2 import Grant
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.ids import new_id
from skerry_runs import probes
from skerry_runs.crew import Crew
from skerry_runs.delays import backoff
from skerry_runs.launch import stop_limit
from skerry_runs.model import JOB, Job, Reason, Status, Task
from skerry_runs.retries import first_delay
from skerry_runs.victims import Replica

FIRST_DELAY: Final = timedelta(seconds=1)
# One that has served for this long starts its count of crashes again.
STEADY: Final = timedelta(minutes=1)
# A replica that hangs may not heed SIGTERM, and its successor is waiting.
UNHEALTHY_PATIENCE: Final = timedelta(seconds=30)


def census(crew: Crew) -> list[Replica]:
    return [
        Replica(
            task.job.id,
            task.job.replica,
            task.job.revision,
            task.attempt.is_ready,
            task.attempt.instance_id if task.attempt.is_active else None,
            Grant.FromString(task.attempt.packed_grant).rented,
            leaving=not task.job.wanted,
            lacks_room=task.attempt.lacks_room,
        )
        for task in crew
        if task.job.wanted or task.attempt.is_active
    ]


def note_failures(crew: Crew, spec: RunSpec) -> None:
    for task in crew:
        attempt = task.attempt
        if not task.job.wanted or task.job.status is Status.WAITING:
            continue
        if attempt.reason in (Reason.MAX_DURATION, Reason.IDLE_GPU):
            crew.end(Status.STOPPED, attempt.message)
        elif not attempt.is_active:
            _await_restart(crew, task, first_delay(spec, FIRST_DELAY))
        elif attempt.stop_reason is Reason.UNHEALTHY and attempt.leave_time:
            crew.stop(task, abort=crew.is_due(attempt.leave_time + UNHEALTHY_PATIENCE))
        elif why := probes.condemnation(attempt):
            sick = replace(attempt, stop_reason=Reason.UNHEALTHY, leave_time=crew.now, failure=why)
            crew.stop(replace(task, attempt=sick))


def start(crew: Crew, spec: RunSpec, count: int) -> None:
    """Start so many more, and again those whose backoff is over."""
    for task in crew:
        if task.job.wanted and task.job.restart_time and crew.is_due(task.job.restart_time):
            crew.try_again(task.job, probes.afresh(task.attempt), task.attempt.model)
    for job in itertools.islice(_vacancies(crew), count):
        crew.try_again(job, probes.untried(spec), probes.model_of(spec))


def retire(crew: Crew, task: Task, reason: Reason | None) -> None:
    """Take it out of routing for good. With no reason, a user wants it stopped."""
    job, attempt = replace(task.job, wanted=False, restart_time=None), task.attempt
    if job.status is Status.WAITING:
        job = replace(job, status=JOB.step(job.status, attempt.status))
    if attempt.is_active and attempt.leave_time is None:
        attempt = replace(attempt, stop_reason=reason, leave_time=crew.now)
    crew.put(replace(task, job=job, attempt=attempt))


def stop_the_drained(crew: Crew, spec: RunSpec) -> None:
    limit = stop_limit(spec)
    for task in crew:
        attempt = task.attempt
        if task.job.wanted or not attempt.is_active or attempt.leave_time is None:
            continue
        is_idle = attempt.drained or not attempt.first_healthy_time
        if attempt.stop_reason is Reason.UNHEALTHY:
            is_overdue = crew.is_due(attempt.leave_time + UNHEALTHY_PATIENCE)
            crew.stop(task, abort=crew.run.abort or is_overdue)
        elif crew.run.abort or is_idle:
            crew.stop(task, abort=crew.run.abort)
        elif limit is not None and crew.is_due(attempt.leave_time + limit.ToTimedelta()):
            crew.stop(task)


def _await_restart(crew: Crew, task: Task, delay: timedelta) -> None:
    attempt, failures = task.attempt, task.job.failures
    since = attempt.first_healthy_time
    if since and (attempt.end_time or crew.now) - since >= STEADY:
        failures = 0
    # These say nothing of its revision.
    failures += attempt.reason not in (Reason.INTERRUPTED, Reason.BUDGET)
    restart_time = crew.now + backoff(delay, max(1, failures), attempt.id)
    status = JOB.step(task.job.status, Status.WAITING)
    job = replace(task.job, status=status, failures=failures, restart_time=restart_time)
    crew.put(replace(task, job=job))


def _vacancies(crew: Crew) -> Iterator[Job]:
    """The lowest numbers are used again, so that a service's jobs stay few."""
    tasks = sorted(crew, key=lambda task: task.job.replica)
    for task in tasks:
        if not (task.job.wanted or task.attempt.is_active):
            yield replace(task.job, failures=0, revision=crew.run.revision)
    for number in itertools.count(len(tasks)):
        yield Job(new_id(), crew.run.id, crew.run.revision, replica=number)
