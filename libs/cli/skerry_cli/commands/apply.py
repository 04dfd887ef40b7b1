"""`apply`: starts the runs in a file, and follows them."""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skerry.progress import has_run, is_finished
from skerry.runs.v1.runs_pb2 import Run, RunStatus
from skerry.runs.v1.spec_pb2 import RunSpec, RunType
from skerry_cli import output
from skerry_cli.arguments import json_option, yes_option
from skerry_cli.exit_codes import FAILURE, INTERRUPTED, PIPE_CLOSED, SUCCESS
from skerry_cli.job_output import JobOutput
from skerry_cli.output import BadInput, Screen
from skerry_cli.session import connect
from skerry_cli.views.layout import fields
from skerry_cli.views.runs import job_exit_code, progress_line
from skerry_cli.views.specs import spec_fields
from skerry_cli.views.values import status, word

if TYPE_CHECKING:
    from skerry import Client


@click.command()
@click.option(
    "-f", "--file", "path", metavar="FILE", required=True, help="The file; - is standard input."
)
@yes_option
@click.option("-d", "--detach", is_flag=True, help="Print the run's name and return.")
@json_option
@click.pass_context
def apply(ctx: click.Context, path: str, yes: bool, detach: bool, as_json: bool) -> None:
    """Run what a file describes.

    Follows the job's output and exits with its code. Ctrl-C detaches and leaves it running.
    """
    specs = _read(path)
    if not yes:
        output.require_terminal("apply")
    with connect() as client:
        for spec in specs:
            _summarise(spec)
        if not yes and not output.confirm("Apply?"):
            output.note("Nothing was applied.")
            ctx.exit(FAILURE)
        runs = [_start(client, spec, detach, as_json) for spec in specs]
        if not detach:
            ctx.exit(_follow_all(client, runs, as_json))


def _read(path: str) -> list[RunSpec]:
    import skerry_spec
    import skerry_spec.text

    try:
        if path != "-":
            return skerry_spec.read_file(Path(path), os.environ)
        source = "<stdin>"
        data = sys.stdin.buffer.read(skerry_spec.text.MAX_FILE_BYTES + 1)
        return skerry_spec.read_specs(skerry_spec.text.decode(data, source), source, os.environ)
    except skerry_spec.SpecError as error:
        raise BadInput(str(error)) from None


def _summarise(spec: RunSpec) -> None:
    title = (word(RunType, spec.type).capitalize(), spec.name or "(Skerry will name it)")
    output.tell([*fields([title, *spec_fields(spec)], Screen.of(sys.stderr)), ""])


def _start(client: "Client", spec: RunSpec, detach: bool, as_json: bool) -> Run:
    run = client.apply_run(spec)
    if not detach:
        output.note(f"{run.name}: applied")
        return run
    output.note(f"{run.name}: applied. Follow it with `skerry logs -f {run.name}`.")
    # A reader that has gone is no reason to leave the rest of the file unapplied.
    with contextlib.suppress(BrokenPipeError):
        if as_json:
            output.show_json(run)
        else:
            output.show([run.name])
    return run


def _follow_all(client: "Client", runs: Sequence[Run], as_json: bool) -> int:
    """Follow each run in turn, and return the first exit code that is not 0."""
    job_output = JobOutput(sys.stderr if as_json else sys.stdout)
    codes: list[int] = []
    try:
        for run in runs:
            finished = _follow(client, run, job_output)
            codes.append(_exit_code(finished))
            if as_json:
                output.show_json(finished)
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
    _await_start(client, run)
    job_output.copy(client.stream_logs(run.id, follow=True))
    finished = client.wait_run(run.id)
    job_output.end_line()
    output.note(progress_line(finished), status(RunStatus, finished.status).colour)
    return finished


def _await_start(client: "Client", applied: Run) -> None:
    """Say what the run waits for, each time that changes."""
    said = progress_line(applied)
    with contextlib.closing(client.watch_run(applied.id)) as changes:
        for run in changes:
            if has_run(run) or is_finished(run):
                return
            if run.message and (line := progress_line(run)) != said:
                output.note(said := line)


def _exit_code(run: Run) -> int:
    if run.status == RunStatus.RUN_STATUS_DONE:
        return SUCCESS
    return job_exit_code(run) or FAILURE
