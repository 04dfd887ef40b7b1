"""Runs, their attempts and their events."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from skerry.progress import describe, is_finished
from skerry.runs.v1.runs_pb2 import (
    ATTEMPT_REASON_RUN_ENDED,
    Attempt,
    AttemptStatus,
    Event,
    Job,
    Run,
    RunStatus,
)
from skerry.runs.v1.spec_pb2 import RunType
from skerry_cli.output import Screen
from skerry_cli.views.layout import Row, fields, table
from skerry_cli.views.services import replica_note, replica_status, replicas, service_fields
from skerry_cli.views.specs import spec_fields
from skerry_cli.views.values import ABSENT, UNKNOWN, age, cost, elapsed, local_time, status, word

_PENDING = (
    RunStatus.RUN_STATUS_QUEUED,
    RunStatus.RUN_STATUS_PROVISIONING,
    RunStatus.RUN_STATUS_WAITING,
)


def runs_table(runs: Sequence[Run], now: datetime, screen: Screen) -> Iterator[str]:
    headings = ["NAME", "STATUS", "EXIT", "INSTANCE", "DURATION", "COST", "AGE"]
    rows = [row for run in runs for row in (_run_row(run, now), *map(_replica_row, replicas(run)))]
    return table(headings, rows, screen)


def run_details(run: Run, now: datetime, screen: Screen) -> Iterator[str]:
    finished = local_time(run.finish_time) if run.HasField("finish_time") else ""
    yield from fields(
        [
            ("Name", run.name),
            ("ID", run.id),
            ("Type", word(RunType, run.type)),
            ("Status", status(RunStatus, run.status)),
            ("Message", run.message),
            *service_fields(run),
            ("User", run.user),
            ("Applied", f"{local_time(run.create_time)} ({age(run.create_time, now)} ago)"),
            ("Finished", finished),
            (
                "Next start",
                local_time(run.next_start_time) if run.HasField("next_start_time") else "",
            ),
            ("Duration", _duration(run)),
            ("Cost", cost(run.cost_usd)),
            *spec_fields(run.spec),
        ],
        screen,
    )
    rows = [_attempt_row(run, job, attempt, now) for job in run.jobs for attempt in job.attempts]
    if rows:
        yield ""
        yield from table(
            ["ATTEMPT", "STATUS", "EXIT", "INSTANCE", "DURATION", "COST"], rows, screen
        )


def events_table(events: Sequence[Event], screen: Screen, *, name_runs: bool) -> Iterator[str]:
    rows = [
        Row(
            [
                *([event.run_name or ABSENT] if name_runs else []),
                local_time(event.time),
                status(RunStatus, event.status) if event.status else ABSENT,
            ],
            f"{event.message.removesuffix('.')} (by {event.user})."
            if event.user
            else event.message,
        )
        for event in events
    ]
    return table([*(["RUN"] if name_runs else []), "TIME", "STATUS"], rows, screen)


def progress_line(run: Run) -> str:
    """Where a run stands; once it has finished, also what it took."""
    if not is_finished(run):
        return f"{run.name}: {describe(run)}"
    return f"{run.name}: {describe(run)}, duration {_duration(run)}, cost {cost(run.cost_usd)}"


def job_exit_code(run: Run) -> int | None:
    """The first non-zero code among the jobs' latest attempts, else 0 if any has a code."""
    ended = sorted(_latest_attempts(run), key=lambda one: one.end_time.ToNanoseconds())
    # Nodes that were stopped, or crashed once their master was done, do not speak for the run.
    own = [one for one in ended if one.reason != ATTEMPT_REASON_RUN_ENDED]
    codes = [each.exit_code for each in own if each.HasField("exit_code")]
    if run.status == RunStatus.RUN_STATUS_DONE:
        return 0 if codes else None
    return next(filter(None, codes), 0) if codes else None


def _run_row(run: Run, now: datetime) -> Row:
    is_serving = run.HasField("service")  # Then its replicas have rows of their own.
    code = None if is_serving else job_exit_code(run)
    instances = sorted({each.instance for each in _latest_attempts(run) if not is_serving} - {""})
    # An exit code already says why a run failed.
    puzzling = run.status in _PENDING or (run.status == RunStatus.RUN_STATUS_FAILED and not code)
    return Row(
        [
            run.name,
            status(RunStatus, run.status),
            ABSENT if code is None else str(code),
            ",".join(instances) or ABSENT,
            _duration(run),
            cost(run.cost_usd),
            age(run.create_time, now),
        ],
        f"{run.url} {run.message}" if is_serving else run.message if puzzling else "",
    )


def _replica_row(job: Job) -> Row:
    attempt = job.attempts[-1]
    name = f"  replica {job.replica}, revision {job.revision}"
    cells = [ABSENT, attempt.instance or ABSENT, "", cost(attempt.cost_usd), ""]
    return Row([name, replica_status(job), *cells], replica_note(job))


def _attempt_row(run: Run, job: Job, attempt: Attempt, now: datetime) -> Row:
    end = attempt.end_time.ToDatetime(UTC) if attempt.HasField("end_time") else now
    started = attempt.HasField("start_time")
    place = f" (replica {job.replica}, node {job.node})" if len(run.jobs) > 1 else ""
    return Row(
        [
            f"{attempt.number}{place}",
            status(AttemptStatus, attempt.status),
            str(attempt.exit_code) if attempt.HasField("exit_code") else ABSENT,
            attempt.instance or ABSENT,
            elapsed(end - attempt.start_time.ToDatetime(UTC)) if started else ABSENT,
            cost(attempt.cost_usd) + " (estimate)" * attempt.cost_estimated,
        ],
        _attempt_note(run, job, attempt),
    )


def _attempt_note(run: Run, job: Job, attempt: Attempt) -> str:
    if job.probes and attempt.status == AttemptStatus.ATTEMPT_STATUS_RUNNING:
        return replica_note(job)
    return attempt.message if attempt.message != run.message else ""


def _latest_attempts(run: Run) -> list[Attempt]:
    return [job.attempts[-1] for job in run.jobs if job.attempts]


def _duration(run: Run) -> str:
    return elapsed(run.duration.ToTimedelta()) if run.HasField("duration") else UNKNOWN
