"""Runs and their parts as the API shows them."""

from datetime import timedelta

from skerry.fleets.v1.internal_pb2 import Grant
from skerry.money import format_usd
from skerry.runs.v1 import runs_pb2 as api
from skerry.runs.v1.spec_pb2 import RunSpec, RunType
from skerry_chassis.times import to_duration, to_timestamp
from skerry_runs.costs import Cost
from skerry_runs.model import Event, Status, Task
from skerry_spec import redact


def show_run(task: Task, cost: Cost | None, spec: RunSpec | None = None) -> api.Run:
    run = task.run
    shown = api.Run(
        id=run.id,
        name=run.name,
        project=run.project,
        user=run.user_name,
        type=RunType.ValueType(run.type),
        status=api.RunStatus.Value(f"RUN_STATUS_{run.status.name}"),
        message=run.message,
        revision=run.revision,
        spec=redact(spec) if spec else None,
        jobs=[show_job(task, cost)],
        create_time=to_timestamp(run.create_time),
        finish_time=to_timestamp(run.finish_time),
    )
    if cost:
        shown.cost_usd = format_usd(cost.run.cost_nanos)
        shown.duration.CopyFrom(to_duration(timedelta(microseconds=cost.run.duration_micros)))
    return shown


def show_job(task: Task, cost: Cost | None) -> api.Job:
    job = task.job
    return api.Job(
        id=job.id,
        replica=job.replica,
        node=job.node,
        revision=job.revision,
        status=api.JobStatus.Value(f"JOB_STATUS_{job.status.name}"),
        ready=job.status is Status.RUNNING,
        attempts=[show_attempt(task, cost)],
    )


def show_attempt(task: Task, cost: Cost | None) -> api.Attempt:
    attempt = task.attempt
    reason = attempt.reason.name if attempt.reason else "UNSPECIFIED"
    return api.Attempt(
        id=attempt.id,
        number=attempt.number,
        status=api.AttemptStatus.Value(f"ATTEMPT_STATUS_{attempt.status.name}"),
        reason=api.AttemptReason.Value(f"ATTEMPT_REASON_{reason}"),
        message=attempt.message,
        exit_code=attempt.exit_code,
        fleet=attempt.fleet,
        instance=attempt.instance,
        create_time=to_timestamp(attempt.create_time),
        start_time=to_timestamp(attempt.start_time),
        process_start_time=to_timestamp(attempt.process_start_time),
        end_time=to_timestamp(attempt.end_time),
        cost_usd=format_usd(cost.attempt.cost_nanos) if cost else "",
        gpus=Grant.FromString(attempt.packed_grant).gpus,
        working_dir=attempt.working_dir,
    )


def show_event(event: Event) -> api.Event:
    return api.Event(
        time=to_timestamp(event.time),
        run_id=event.run_id,
        run_name=event.run_name,
        status=api.RunStatus.Value(f"RUN_STATUS_{event.status.name}"),
        message=event.message,
        user=event.user_name,
        attempt_id=event.attempt_id,
    )
