"""Runs, their attempts and their events."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from skerry.progress import describe, is_finished
from skerry.runs.v1.runs_pb2 import Attempt, AttemptStatus, Event, Job, Run, RunStatus
from skerry.runs.v1.spec_pb2 import RunType
from skerry_cli.output import Screen
from skerry_cli.views.layout import Row, fields, table
from skerry_cli.views.specs import spec_fields
from skerry_cli.views.values import ABSENT, UNKNOWN, age, cost, elapsed, local_time, status, word


def runs_table(runs: Sequence[Run], now: datetime, screen: Screen) -> Iterator[str]:
    headings = ["NAME", "STATUS", "EXIT", "INSTANCE", "DURATION", "COST", "AGE"]
    return table(headings, [_run_row(run, now) for run in runs], screen)


def run_details(run: Run, now: datetime, screen: Screen) -> Iterator[str]:
    finished = local_time(run.finish_time) if run.HasField("finish_time") else ""
    yield from fields(
        [
            ("Name", run.name),
            ("ID", run.id),
            ("Type", word(RunType, run.type)),
            ("Status", status(RunStatus, run.status)),
            ("Message", run.message),
            ("User", run.user),
            ("Applied", f"{local_time(run.create_time)} ({age(run.create_time, now)} ago)"),
            ("Finished", finished),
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
                *([event.run_name] if name_runs else []),
                local_time(event.time),
                status(RunStatus, event.status),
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
    codes = [each.exit_code for each in _latest_attempts(run) if each.HasField("exit_code")]
    return next(filter(None, codes), 0) if codes else None


def _run_row(run: Run, now: datetime) -> Row:
    code = job_exit_code(run)
    instances = sorted({each.instance for each in _latest_attempts(run) if each.instance})
    # An exit code already says why a run failed.
    puzzling = run.status in (RunStatus.RUN_STATUS_QUEUED, RunStatus.RUN_STATUS_PROVISIONING) or (
        run.status == RunStatus.RUN_STATUS_FAILED and not code
    )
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
        run.message if puzzling else "",
    )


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
            cost(attempt.cost_usd),
        ],
        attempt.message if attempt.message != run.message else "",
    )


def _latest_attempts(run: Run) -> list[Attempt]:
    return [job.attempts[-1] for job in run.jobs if job.attempts]


def _duration(run: Run) -> str:
    return elapsed(run.duration.ToTimedelta()) if run.HasField("duration") else UNKNOWN
