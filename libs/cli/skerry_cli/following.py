"""Follows runs to their end, passing on their jobs' output and exit codes."""

import contextlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from skerry.progress import is_finished
from skerry.runs.v1.runs_pb2 import Run, RunStatus
from skerry.runs.v1.spec_pb2 import RUN_TYPE_DEV_ENVIRONMENT, RUN_TYPE_SERVICE
from skerry_cli import output
from skerry_cli.exit_codes import FAILURE, INTERRUPTED, PIPE_CLOSED, SUCCESS
from skerry_cli.job_output import JobOutput
from skerry_cli.rollout_progress import follow_rollout
from skerry_cli.views.runs import job_exit_code, progress_line
from skerry_cli.views.values import status

if TYPE_CHECKING:
    from skerry import Client


def follow_all(client: "Client", runs: Sequence[Run], as_json: bool) -> int:
    """Follow each run in turn, and return the first exit code that is not 0."""
    job_output = JobOutput(sys.stderr if as_json else sys.stdout)
    codes: list[int] = []
    try:
        for run in runs:
            if run.spec.HasField("schedule"):  # It never ends.
                output.note(progress_line(run))
                codes.append(SUCCESS)
                if as_json:
                    output.show_json(run)
                continue
            if run.type == RUN_TYPE_DEV_ENVIRONMENT and not as_json:
                from skerry_cli.attachment import attach_to

                codes.append(attach_to(client, run))
                continue
            if run.type == RUN_TYPE_SERVICE:
                settled, code = follow_rollout(client, run)
            else:
                code = _exit_code(settled := _follow(client, run, job_output))
            codes.append(code)
            if as_json:
                output.show_json(settled)
    except (KeyboardInterrupt, BrokenPipeError) as cause:
        job_output.end_line()
        if isinstance(cause, KeyboardInterrupt) and sys.stderr.isatty():
            output.note("")
        for run in runs[len(codes) :]:
            output.note(f"Detached from {run.name}, which goes on.")
            output.note(f"  Follow it:  skerry logs -f {run.name}")
            output.note(f"  Stop it:    skerry stop {run.name}")
        return INTERRUPTED if isinstance(cause, KeyboardInterrupt) else PIPE_CLOSED
    return next(filter(None, codes), SUCCESS)


def _follow(client: "Client", run: Run, job_output: JobOutput) -> Run:
    """Pass on the output of each of its first node's attempts in turn."""
    number = 1
    while _await_attempt(client, run, number):
        with _forwarded_ports(client, run):
            job_output.copy(client.stream_logs(run.id, follow=True, attempt=number))
        job_output.end_line()
        number += 1
    finished = client.wait_run(run.id)
    output.note(progress_line(finished), status(RunStatus, finished.status).colour)
    return finished


def _forwarded_ports(client: "Client", run: Run) -> contextlib.AbstractContextManager[None]:
    if not run.spec.ports:
        return contextlib.nullcontext()
    from skerry_cli.attachment import forward_ports

    return forward_ports(client, run)


def _await_attempt(client: "Client", applied: Run, number: int) -> bool:
    """Say what the run waits for, each time that changes. Returns whether the attempt came."""
    said = progress_line(applied)
    with contextlib.closing(client.watch_run(applied.id)) as changes:
        for run in changes:
            attempts = run.jobs[0].attempts if run.jobs else []
            due = [one for one in attempts if one.number >= number]
            if any(one.HasField("process_start_time") or one.HasField("end_time") for one in due):
                return True
            is_pending = not is_finished(run) and (
                due or run.status == RunStatus.RUN_STATUS_WAITING
            )
            if is_pending and run.message and (line := progress_line(run)) != said:
                output.note(said := line)
    return False


def _exit_code(run: Run) -> int:
    if run.status == RunStatus.RUN_STATUS_DONE:
        return SUCCESS
    return job_exit_code(run) or FAILURE
