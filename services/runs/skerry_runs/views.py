"""Runs and their parts as the API shows them."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from skerry.fleets.v1.internal_pb2 import Grant
from skerry.metering.v1.internal_pb2 import Usage
from skerry.money import format_usd
from skerry.runs.v1 import runs_pb2 as api
from skerry.runs.v1.spec_pb2 import RunSpec, RunType
from skerry_chassis.times import timestamp_fields, to_timestamp
from skerry_runs import probes
from skerry_runs.costs import Cost
from skerry_runs.model import FINISHED, Attempt, Event, Job, Revision, Rollout, Run, Service, Status
from skerry_runs.pictures import Picture
from skerry_runs.settings import Addresses
from skerry_spec import redact

T = TypeVar("T")


def _by_word(prefix: str, values: Iterable[tuple[str, T]]) -> dict[str, T]:
    """An API enum's values, by the words that our own enums store."""
    return {name.removeprefix(prefix).lower(): value for name, value in values}


_RUN_STATUSES = _by_word("RUN_STATUS_", api.RunStatus.items())
_JOB_STATUSES = _by_word("JOB_STATUS_", api.JobStatus.items())
_ATTEMPT_STATUSES = _by_word("ATTEMPT_STATUS_", api.AttemptStatus.items())
_REASONS = _by_word("ATTEMPT_REASON_", api.AttemptReason.items())
_UNUSED = Usage()


def show_run(
    picture: Picture,
    cost: Cost | None,
    addresses: Addresses,
    spec: RunSpec | None = None,
    make: Callable[..., api.Run] = api.Run,
) -> api.Run:
    """`make` may be a repeated field's `add`, which spares a page the copying."""
    run = picture.run
    shown = make(
        id=run.id,
        name=run.name,
        project=run.project,
        user=run.user_name,
        type=RunType.ValueType(run.type),
        status=_RUN_STATUSES[run.status],
        message=run.message,
        revision=run.revision,
        spec=redact(spec) if spec else None,
        create_time=timestamp_fields(run.create_time),
        finish_time=timestamp_fields(run.finish_time),
        next_start_time=timestamp_fields(run.next_start_time),
    )
    for job, attempts in picture.jobs.items():
        show_job(job, attempts, None, shown.jobs.add)
    add_cost(shown, cost)
    if picture.service and run.status not in FINISHED:
        shown.url = addresses.by_path(run)
        shown.service.CopyFrom(_show_service(run, picture.service, addresses))
    return shown


def add_cost(shown: api.Run, cost: Cost | None) -> None:
    if cost:
        shown.cost_usd = format_usd(cost.run.cost_nanos)
        seconds, micros = divmod(cost.run.duration_micros, 10**6)
        shown.duration.seconds, shown.duration.nanos = seconds, micros * 1000
        for job in shown.jobs:
            for attempt in job.attempts:
                _add_attempt_cost(attempt, cost)


def _add_attempt_cost(shown: api.Attempt, cost: Cost) -> None:
    usage = cost.spans.get(shown.id, _UNUSED)
    shown.cost_usd, shown.cost_estimated = format_usd(usage.cost_nanos), usage.estimated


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


def show_job(
    job: Job, attempts: Sequence[Attempt], cost: Cost | None, make: Callable[..., api.Job] = api.Job
) -> api.Job:
    latest = attempts[-1]
    is_running = latest.status is Status.RUNNING
    shown = make(
        id=job.id,
        replica=job.replica,
        node=job.node,
        revision=job.revision,
        status=_JOB_STATUSES[job.status],
        ready=latest.is_ready if latest.packed_probes else is_running,
        probes=probes.statuses(latest) if latest.is_active else (),
        draining=is_running and latest.leave_time is not None,
    )
    for attempt in attempts:
        show_attempt(attempt, cost, shown.attempts.add)
    return shown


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


def show_attempt(
    attempt: Attempt, cost: Cost | None, make: Callable[..., api.Attempt] = api.Attempt
) -> api.Attempt:
    shown = make(
        id=attempt.id,
        number=attempt.number,
        status=_ATTEMPT_STATUSES[attempt.status],
        reason=_REASONS[attempt.reason or "unspecified"],
        message=attempt.message,
        exit_code=attempt.exit_code,
        fleet=attempt.fleet,
        instance=attempt.instance,
        create_time=timestamp_fields(attempt.create_time),
        start_time=timestamp_fields(attempt.start_time),
        process_start_time=timestamp_fields(attempt.process_start_time),
        end_time=timestamp_fields(attempt.end_time),
        gpus=Grant.FromString(attempt.packed_grant).gpus[:],
        working_dir=attempt.working_dir,
        revision=attempt.revision,
    )
    if cost:
        _add_attempt_cost(shown, cost)
    return shown


def show_event(event: Event) -> api.Event:
    return api.Event(
        time=to_timestamp(event.time),
        run_id=event.run_id or "",
        run_name=event.run_name,
        status=_RUN_STATUSES[event.status or "unspecified"],
        message=event.message,
        user=event.user_name,
        attempt_id=event.attempt_id or "",
    )
