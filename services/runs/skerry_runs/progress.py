"""Deciding how a task moves on. News may come twice or late, and then changes nothing."""

import signal
from dataclasses import replace
from datetime import datetime
from typing import Final

from skerry.fleets.v1.internal_pb2 import AllocationUpdate, Grant
from skerry.gateway.v1.internal_pb2 import AttemptReport, Exit, ExitCause
from skerry_chassis.times import from_timestamp
from skerry_runs.model import (
    ATTEMPT,
    FINISHED,
    JOB,
    RUN,
    Attempt,
    Event,
    Queue,
    Reason,
    Status,
    Task,
)

_ENDINGS: Final = {
    ExitCause.EXIT_CAUSE_STOPPED: (Status.STOPPED, Reason.STOPPED_BY_USER, "Stopped by a user."),
    ExitCause.EXIT_CAUSE_ABORTED: (Status.STOPPED, Reason.ABORTED, "Aborted by a user."),
    ExitCause.EXIT_CAUSE_MAX_DURATION: (
        Status.STOPPED,
        Reason.MAX_DURATION,
        "Stopped because it reached its max_duration.",
    ),
    ExitCause.EXIT_CAUSE_INTERRUPTED: (Status.FAILED, Reason.INTERRUPTED, "Interrupted."),
    ExitCause.EXIT_CAUSE_START_FAILED: (Status.FAILED, Reason.START_FAILED, "It could not start."),
}


def applied(task: Task, now: datetime) -> Task:
    return _step(task, Status.QUEUED, "Applied.", now, task.run.user_name)


def stop(task: Task, now: datetime, *, user: str, abort: bool) -> Task:
    attempt = task.attempt
    escalates = abort and not attempt.abort
    if attempt.status in FINISHED or (attempt.status is Status.STOPPING and not escalates):
        return task
    task = _with_attempt(task, replace(attempt, abort=abort))
    return _step(task, Status.STOPPING, "Aborting." if abort else "Stopping.", now, user)


def allocation_changed(task: Task, update: AllocationUpdate, now: datetime) -> Task:
    attempt = task.attempt
    if attempt.instance_id or attempt.status in FINISHED:
        return task
    if update.HasField("granted"):
        return _granted(task, update.granted, now)
    if update.withdrawn and attempt.status is Status.STOPPING:
        reason = Reason.ABORTED if attempt.abort else Reason.STOPPED_BY_USER
        task = _with_attempt(task, replace(attempt, reason=reason, end_time=now))
        return _step(task, Status.STOPPED, "Stopped by a user before it had capacity.", now)
    if update.waiting and attempt.status is Status.QUEUED:
        return _explain(task, update.waiting, now)
    return task


def host_reported(task: Task, report: AttemptReport, now: datetime) -> Task:
    attempt = task.attempt
    if attempt.status in FINISHED or attempt.instance_id != report.instance_id:
        return task
    if report.HasField("start_time") and attempt.process_start_time is None:
        started = _not_before_start(attempt, from_timestamp(report.start_time))
        task = _with_attempt(task, replace(attempt, process_start_time=started))
    began = report.HasField("start_time") or report.exit.cause == ExitCause.EXIT_CAUSE_EXITED
    if began and attempt.status is Status.PROVISIONING:
        task = _step(task, Status.RUNNING, f"Running on {attempt.instance}.", now)
    return _ended(task, report.exit, now) if report.HasField("exit") else task


def host_not_reached(task: Task, error: str, now: datetime) -> Task:
    if owed(task.attempt) is not Queue.DISPATCH:
        return task
    return _explain(task, f"Waiting for instance {task.attempt.instance}. {error}", now)


def owed(attempt: Attempt) -> Queue | None:
    """The queue of the call that an attempt in this state needs."""
    if attempt.status not in (Status.QUEUED, Status.PROVISIONING, Status.STOPPING):
        return None
    return Queue.DISPATCH if attempt.instance_id else Queue.CAPACITY


def newly_owed(before: Attempt, after: Attempt) -> Queue | None:
    def demand(attempt: Attempt) -> object:
        return attempt.status, attempt.abort, attempt.instance_id

    return owed(after) if demand(before) != demand(after) else None


def _granted(task: Task, grant: Grant, now: datetime) -> Task:
    placed = replace(
        task.attempt,
        fleet=grant.fleet,
        instance=grant.instance,
        instance_id=grant.instance_id,
        start_time=from_timestamp(grant.start_time),
    )
    task = _with_attempt(task, placed)
    if placed.status is Status.STOPPING:  # The host must still confirm that nothing runs.
        return task
    return _step(
        task, Status.PROVISIONING, f"Placed on {grant.instance} in fleet {grant.fleet}.", now
    )


def _ended(task: Task, exit_: Exit, now: datetime) -> Task:
    code = exit_.code if exit_.HasField("code") else None
    if exit_.cause in _ENDINGS:
        status, reason, message = _ENDINGS[exit_.cause]
        if status is Status.FAILED:
            message = exit_.message or message
        if reason is Reason.STOPPED_BY_USER and task.attempt.abort:
            status, reason, message = _ENDINGS[ExitCause.EXIT_CAUSE_ABORTED]
    elif code == 0:
        status, reason, message = Status.DONE, Reason.COMPLETED, "Exited with code 0."
    else:
        status, reason, message = Status.FAILED, Reason.ERROR, _failure(code)
    ended = replace(
        task.attempt,
        reason=reason,
        exit_code=code,
        end_time=_not_before_start(task.attempt, from_timestamp(exit_.time)),
        log_size=exit_.log_size,
    )
    return _step(_with_attempt(task, ended), status, message, now)


def _failure(code: int | None) -> str:
    if code is not None and code - 128 in set(signal.Signals):
        return f"Exited with code {code}, which stands for {signal.Signals(code - 128).name}."
    return f"Exited with code {code}."


def _not_before_start(attempt: Attempt, time: datetime) -> datetime:
    """Fleets and the gateway have clocks of their own. Fleets clamps its span in the same way."""
    return max(time, attempt.start_time or time)


def _with_attempt(task: Task, attempt: Attempt) -> Task:
    return replace(task, attempt=attempt)


def _explain(task: Task, message: str, now: datetime) -> Task:
    unchanged = message == task.attempt.message
    return task if unchanged else _step(task, task.attempt.status, message, now)


def _step(task: Task, to: Status, message: str, now: datetime, user: str = "") -> Task:
    """Move the attempt, and with it the job and the run, and put that in the history."""
    run, job, attempt = task.run, task.job, task.attempt
    event = Event(now, run.project, run.id, run.name, attempt.id, to, message, user)
    return Task(
        replace(
            run, status=RUN.step(run.status, to), message=message, finish_time=attempt.end_time
        ),
        replace(job, status=JOB.step(job.status, to)),
        replace(attempt, status=ATTEMPT.step(attempt.status, to), message=message),
        (*task.events, event),
    )
