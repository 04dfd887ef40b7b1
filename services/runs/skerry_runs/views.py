"""Runs and their parts as the API shows them."""

from collections.abc import Sequence
from datetime import timedelta

from skerry.fleets.v1.internal_pb2 import Grant
from skerry.metering.v1.internal_pb2 import Usage
from skerry.money import format_usd
from skerry.runs.v1 import runs_pb2 as api
from skerry.runs.v1.spec_pb2 import RunSpec, RunType
from skerry_chassis.times import to_duration, to_timestamp
from skerry_runs import probes
from skerry_runs.costs import Cost
from skerry_runs.model import FINISHED, Attempt, Event, Job, Revision, Rollout, Run, Service, Status
from skerry_runs.pictures import Picture
from skerry_runs.settings import Addresses
from skerry_spec import redact


def show_run(
    picture: Picture, cost: Cost | None, addresses: Addresses, spec: RunSpec | None = None
) -> api.Run:
    run = picture.run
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
        jobs=[show_job(job, attempts, cost) for job, attempts in picture.jobs.items()],
        create_time=to_timestamp(run.create_time),
        finish_time=to_timestamp(run.finish_time),
        next_start_time=to_timestamp(run.next_start_time),
    )
    if cost:
        shown.cost_usd = format_usd(cost.run.cost_nanos)
        shown.duration.CopyFrom(to_duration(timedelta(microseconds=cost.run.duration_micros)))
    if picture.service and run.status not in FINISHED:
        shown.url = addresses.by_path(run)
        shown.service.CopyFrom(_show_service(run, picture.service, addresses))
    return shown


def _show_service(run: Run, service: Service, addresses: Addresses) -> api.ServiceStatus:
    is_pending = service.rollout is Rollout.COMPLETE and not service.is_in_force
    rollout = Rollout.ROLLING if is_pending else service.rollout
    return api.ServiceStatus(
        desired_replicas=service.desired,
        ready_replicas=service.ready_count,
        updated_replicas=service.updated_count,
        rollout=api.RolloutState.Value(f"ROLLOUT_STATE_{rollout.name}"),
        rollback_cause=service.rollback_cause,
        host_url=addresses.by_host(run),
        model_url=addresses.of_models(run) if service.has_model else "",
    )


def show_job(job: Job, attempts: Sequence[Attempt], cost: Cost | None) -> api.Job:
    latest = attempts[-1]
    is_running = latest.status is Status.RUNNING
    return api.Job(
        id=job.id,
        replica=job.replica,
        node=job.node,
        revision=job.revision,
        status=api.JobStatus.Value(f"JOB_STATUS_{job.status.name}"),
        ready=latest.is_ready if latest.packed_probes else is_running,
        attempts=[show_attempt(attempt, cost) for attempt in attempts],
        probes=probes.statuses(latest) if latest.is_active else (),
        draining=is_running and latest.leave_time is not None,
    )


def show_revision(run: Run, revision: Revision, spec: RunSpec) -> api.Revision:
    return api.Revision(
        revision=revision.revision,
        create_time=to_timestamp(revision.create_time),
        user=revision.user_name,
        current=revision.revision == run.revision,
        changed_keys=revision.changed_keys.split(),
        failure=revision.failure,
        spec=redact(spec),
    )


def show_attempt(attempt: Attempt, cost: Cost | None) -> api.Attempt:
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
        cost_usd=format_usd(cost.spans.get(attempt.id, Usage()).cost_nanos) if cost else "",
        gpus=Grant.FromString(attempt.packed_grant).gpus,
        working_dir=attempt.working_dir,
        revision=attempt.revision,
        cost_estimated=cost is not None and cost.spans.get(attempt.id, Usage()).estimated,
    )


def show_event(event: Event) -> api.Event:
    return api.Event(
        time=to_timestamp(event.time),
        run_id=event.run_id or "",
        run_name=event.run_name,
        status=api.RunStatus.Value(
            f"RUN_STATUS_{event.status.name if event.status else 'UNSPECIFIED'}"
        ),
        message=event.message,
        user=event.user_name,
        attempt_id=event.attempt_id or "",
    )
