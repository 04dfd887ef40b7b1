"""Deciding how an attempt moves on. News may come twice or late, and then changes nothing."""

import signal
from datetime import datetime, timedelta
from typing import Final

from skerry.fleets.v1.internal_pb2 import AllocationUpdate, Grant, Loss
from skerry.gateway.v1.internal_pb2 import AttemptReport, Exit, ExitCause
from skerry_chassis.charging import charged_from, charged_until
from skerry_chassis.records import amended
from skerry_chassis.times import from_timestamp
from skerry_runs import probes
from skerry_runs.model import (
    ATTEMPT,
    FINISHED,
    JOB,
    NEVER,
    RUN,
    Attempt,
    Event,
    Queue,
    Reason,
    Status,
    Task,
)

BUDGET_GRACE: Final = timedelta(minutes=5)
AT_MAX_COST: Final = "Stopped because the run reached its max_cost."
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
    ExitCause.EXIT_CAUSE_PULL_FAILED: (
        Status.FAILED,
        Reason.PULL_FAILED,
        "Its image could not be pulled.",
    ),
    ExitCause.EXIT_CAUSE_OUT_OF_MEMORY: (
        Status.FAILED,
        Reason.OUT_OF_MEMORY,
        "It ran out of memory. Raise `resources.memory`.",
    ),
    ExitCause.EXIT_CAUSE_INACTIVE: (
        Status.STOPPED,
        Reason.INACTIVE,
        "Stopped because it had no SSH session for its inactivity_duration.",
    ),
    ExitCause.EXIT_CAUSE_MAX_COST: (Status.STOPPED, Reason.MAX_COST, AT_MAX_COST),
    ExitCause.EXIT_CAUSE_IDLE_GPU: (Status.STOPPED, Reason.IDLE_GPU, "Stopped for an idle GPU."),
}
# How an attempt ends that Skerry itself stopped.
_OWN_STOPS: Final = {
    Reason.SCALED_DOWN: (Status.STOPPED, "Stopped because fewer replicas are needed."),
    Reason.OUTDATED: (Status.STOPPED, "Stopped for a replica of another revision."),
    Reason.UNHEALTHY: (Status.FAILED, "Stopped because a probe kept failing."),
    Reason.RUN_ENDED: (Status.STOPPED, "Stopped because another job of its run ended."),
    Reason.MAX_COST: (Status.STOPPED, AT_MAX_COST),
    Reason.BUDGET: (Status.STOPPED, "Stopped because a budget is spent."),
    Reason.INTERRUPTED: (Status.FAILED, "Interrupted."),
    Reason.NO_CAPACITY: (Status.FAILED, "It had no capacity within its `retry.duration`."),
}


def applied(task: Task, now: datetime) -> Task:
    return _step(task, Status.QUEUED, "Applied.", now, task.run.user_name)


def stop(task: Task, now: datetime, *, user: str, abort: bool) -> Task:
    attempt = task.attempt
    escalates = abort and not attempt.abort
    if attempt.status in FINISHED or (attempt.status is Status.STOPPING and not escalates):
        return task
    task = _with_attempt(task, amended(attempt, abort=abort))
    return _step(task, Status.STOPPING, "Aborting." if abort else "Stopping.", now, user)


def stop_for(task: Task, now: datetime, *, reason: Reason, why: str = "") -> Task:
    """Skerry's own stop, unless one is under way."""
    if not task.attempt.is_active or task.attempt.status is Status.STOPPING:
        return task
    doomed = amended(task.attempt, stop_reason=reason, failure=why)
    return stop(amended(task, attempt=doomed), now, user="", abort=False)


def stop_for_budget(task: Task, now: datetime, *, why: str) -> Task:
    """No `stop_duration` lets it go on spending for long, whoever has stopped it."""
    if not task.attempt.is_active:
        return task
    abort_time = task.attempt.abort_time or now + BUDGET_GRACE
    task = _with_attempt(task, amended(task.attempt, abort_time=abort_time))
    task = stop_for(task, now, reason=Reason.BUDGET, why=why)
    return stop(task, now, user="", abort=abort_time <= now)


def deadline_told(task: Task, deadline: datetime | None) -> Task:
    return _with_attempt(task, amended(task.attempt, told_deadline=deadline))


def allocation_changed(task: Task, update: AllocationUpdate, now: datetime) -> Task:
    attempt = task.attempt
    if attempt.status in FINISHED:
        return task
    if update.awaits_money != attempt.awaits_money:
        task = _with_attempt(
            task, amended(attempt, awaits_money=update.awaits_money, funded_time=now)
        )
        attempt = task.attempt
    if update.HasField("granted") and not attempt.instance_id:
        task = _granted(task, update.granted, now)
    if update.HasField("lost"):
        return _lost(task, update.lost, now)
    if task.attempt.instance_id:
        return task
    if update.withdrawn and attempt.status is Status.STOPPING:
        status, reason, message = _stopped(attempt)
        if not attempt.stop_reason:
            message = "Stopped by a user before it had capacity."
        task = _with_attempt(task, amended(attempt, reason=reason, end_time=now))
        return _step(task, status, message, now)
    if update.waiting and awaits_capacity(attempt):
        status = Status.PROVISIONING if update.awaits_machine else Status.QUEUED
        if (status, update.waiting) != (attempt.status, attempt.message):
            return _step(task, status, update.waiting, now)
    return task


def host_reported(task: Task, report: AttemptReport, now: datetime) -> Task:
    attempt = task.attempt
    if attempt.status in FINISHED or attempt.instance_id != report.instance_id:
        return task
    start = charged_from(attempt.start_time or now, report)
    running_since = (
        max(start, from_timestamp(report.start_time)) if report.HasField("start_time") else None
    )
    task = _with_attempt(
        task,
        amended(
            attempt,
            start_time=start,
            deadline=_deadline_from(start, attempt),
            at_gate=attempt.at_gate or report.at_gate,
            working_dir=report.working_dir or attempt.working_dir,
            process_start_time=running_since or attempt.process_start_time,
        ),
    )
    began = report.HasField("start_time") or report.exit.cause == ExitCause.EXIT_CAUSE_EXITED
    if report.progress and not began and attempt.status is Status.PROVISIONING:
        task = _show_progress(task, report.progress)
    if began and attempt.status is Status.PROVISIONING:
        task = _step(task, Status.RUNNING, f"Running on {attempt.instance}.", now)
    if report.HasField("exit"):
        return _ended(task, report.exit, charged_until(start, report), now)
    return _probed(task, report, now)


def cannot_start(task: Task, now: datetime, *, why: str) -> Task:
    """It fails by way of a stop, since its capacity is free only when the host confirms one."""
    if task.attempt.status is not Status.PROVISIONING:
        return task
    return _step(_with_attempt(task, amended(task.attempt, failure=why)), Status.STOPPING, why, now)


def host_not_reached(task: Task, now: datetime, *, error: str) -> Task:
    if owed(task.attempt) is not Queue.DISPATCH or task.attempt.status is Status.RUNNING:
        return task
    return _explain(task, f"Waiting for instance {task.attempt.instance}. {error}", now)


def awaits_capacity(attempt: Attempt) -> bool:
    """A machine that is on its way holds nothing for it yet, and may never come."""
    return attempt.status in (Status.QUEUED, Status.PROVISIONING) and not attempt.instance_id


def owed(attempt: Attempt) -> Queue | None:
    """The queue of the call that an attempt in this state needs."""
    if attempt.instance_id:
        has_news = attempt.status is Status.RUNNING and attempt.deadline != attempt.told_deadline
        is_awaited = attempt.status in (Status.PROVISIONING, Status.STOPPING)
        return Queue.DISPATCH if is_awaited or has_news else None
    return Queue.CAPACITY if attempt.status in (Status.QUEUED, Status.STOPPING) else None


def newly_owed(before: Attempt, after: Attempt) -> Queue | None:
    def demand(attempt: Attempt) -> object:
        return (
            attempt.status,
            attempt.abort,
            attempt.instance_id,
            attempt.released,
            attempt.deadline,
        )

    return owed(after) if demand(before) != demand(after) else None


def _deadline_from(start: datetime, attempt: Attempt) -> datetime | None:
    """It moves with the start, since the host may be told of it before steering has caught up."""
    if attempt.deadline is None or attempt.start_time is None:
        return attempt.deadline
    return min(NEVER, attempt.deadline + (start - attempt.start_time))


def _granted(task: Task, grant: Grant, now: datetime) -> Task:
    placed = amended(
        task.attempt,
        fleet=grant.fleet,
        instance=grant.instance,
        instance_id=grant.instance_id,
        start_time=from_timestamp(grant.start_time),
        packed_grant=grant.SerializeToString(),
    )
    task = _with_attempt(task, placed)
    if placed.status is Status.STOPPING:  # The host must still confirm that nothing runs.
        return task
    return _step(
        task, Status.PROVISIONING, f"Placed on {grant.instance} in fleet {grant.fleet}.", now
    )


def _probed(task: Task, report: AttemptReport, now: datetime) -> Task:
    judged = probes.judge(before := task.attempt, report, now)
    task = _with_attempt(task, judged)
    if judged.healthy == before.healthy or before.leave_time:
        return task
    verdict = "Ready" if judged.healthy else "Out of routing"
    message = f"{verdict} on {judged.instance}. {probes.complaint(judged)}".strip()
    return _step(task, judged.status, message, now)


def _stopped(attempt: Attempt) -> tuple[Status, Reason, str]:
    if attempt.stop_reason:
        status, message = _OWN_STOPS[attempt.stop_reason]
        return status, attempt.stop_reason, attempt.failure or message
    if attempt.failure:
        return Status.FAILED, Reason.START_FAILED, attempt.failure
    return _ENDINGS[ExitCause.EXIT_CAUSE_ABORTED if attempt.abort else ExitCause.EXIT_CAUSE_STOPPED]


def _lost(task: Task, loss: Loss, now: datetime) -> Task:
    attempt = task.attempt
    # Other nodes often crash from the loss of one's host long before that loss is declared.
    is_own_wish = not attempt.failure and attempt.stop_reason is not Reason.RUN_ENDED
    was_stopped = attempt.status is Status.STOPPING and is_own_wish
    status, reason = (
        (Status.STOPPED, task.attempt.stop_reason or Reason.STOPPED_BY_USER)
        if was_stopped
        else (Status.FAILED, Reason.INTERRUPTED)
    )
    ended = amended(task.attempt, reason=reason, end_time=from_timestamp(loss.time))
    return _step(_with_attempt(task, ended), status, loss.message, now)


def _ended(task: Task, exit_: Exit, end: datetime, now: datetime) -> Task:
    code = exit_.code if exit_.HasField("code") else None
    was_aborted = exit_.cause == ExitCause.EXIT_CAUSE_ABORTED
    if exit_.cause == ExitCause.EXIT_CAUSE_STOPPED or (was_aborted and task.attempt.stop_reason):
        status, reason, message = _stopped(task.attempt)
    elif exit_.cause in _ENDINGS:
        status, reason, message = _ENDINGS[exit_.cause]
        if status is Status.FAILED or reason is Reason.IDLE_GPU:
            message = exit_.message or message
    elif code == 0:
        status, reason, message = Status.DONE, Reason.COMPLETED, "Exited with code 0."
    else:
        status, reason, message = Status.FAILED, Reason.ERROR, _failure(code)
    ended = amended(
        task.attempt,
        reason=reason,
        exit_code=code,
        end_time=end,
        log_size=exit_.log_size,
    )
    return _step(_with_attempt(task, ended), status, message, now)


def _failure(code: int | None) -> str:
    if code is not None and code - 128 in set(signal.Signals):
        return f"Exited with code {code}, which stands for {signal.Signals(code - 128).name}."
    return f"Exited with code {code}."


def _with_attempt(task: Task, attempt: Attempt) -> Task:
    return task if attempt == task.attempt else amended(task, attempt=attempt)


def _show_progress(task: Task, message: str) -> Task:
    """It changes every second, so it stays out of the history."""
    if message == task.attempt.message:
        return task
    run = task.run if task.run.steered else amended(task.run, message=message)
    return amended(task, run=run, attempt=amended(task.attempt, message=message))


def _explain(task: Task, message: str, now: datetime) -> Task:
    unchanged = message == task.attempt.message
    return task if unchanged else _step(task, task.attempt.status, message, now)


def _step(task: Task, to: Status, message: str, now: datetime, user: str = "") -> Task:
    """Move the attempt, its job and a run that is not steered, and put that in the history."""
    run, job, attempt = task.run, task.job, task.attempt
    told = f"{task.label}: {message}" if run.steered else message
    event = Event(now, run.project, run.id, run.name, attempt.id, to, told, user)
    if not run.steered:
        status = RUN.step(run.status, to)
        run = amended(run, status=status, message=message, finish_time=attempt.end_time)
    return Task(
        run,
        amended(job, status=JOB.step(job.status, to)),
        amended(attempt, status=ATTEMPT.step(attempt.status, to), message=message),
        (*task.events, event),
    )
