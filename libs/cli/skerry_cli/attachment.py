"""Staying connected to a run: its forwarded ports, its SSH config entry and its editor's link."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from skerry.errors import SkerryError
from skerry.progress import is_finished
from skerry.runs.v1.runs_pb2 import Job, Run, RunStatus
from skerry.runs.v1.spec_pb2 import RunType
from skerry_cli import output
from skerry_cli.door.arrival import await_job, refuse_finished
from skerry_cli.door.config_entry import ConfigEntry
from skerry_cli.door.credentials import find_destination
from skerry_cli.door.links import editor_line
from skerry_cli.door.tunnel import Forward, Tunnel, choose_forwards
from skerry_cli.exit_codes import FAILURE, INTERRUPTED, SUCCESS
from skerry_cli.text import printable
from skerry_cli.views.runs import job_exit_code, progress_line
from skerry_cli.views.values import status

if TYPE_CHECKING:
    from skerry import Client


def attach_to(client: "Client", run: Run) -> int:
    """Stay attached until Ctrl-C or the run's end, and return the command's exit code."""
    refuse_finished(run)
    try:
        with _interrupted_by_signals():
            _attach(client, run)
            finished = client.wait_run(run.id)
    except KeyboardInterrupt:
        if sys.stderr.isatty():
            output.note("")
        output.note(f"Detached from {run.name}, which goes on.")
        output.note(f"  Attach again:  skerry attach {run.name}")
        output.note(f"  Stop it:       skerry stop {run.name}")
        return INTERRUPTED
    output.note(progress_line(finished), status(RunStatus, finished.status).colour)
    if finished.status != RunStatus.RUN_STATUS_FAILED:
        return SUCCESS
    output.note(f"`skerry logs {run.name}` shows its output.")
    return job_exit_code(finished) or FAILURE


@contextmanager
def forward_ports(client: "Client", run: Run) -> Iterator[None]:
    """Forward the run's `ports` whenever it runs. The run goes on if that fails, with a warning."""
    try:
        forwards = choose_forwards(run.spec.ports)
        destination = find_destination(client, run) if forwards else None
    except (click.ClickException, SkerryError, OSError) as error:
        _warn_not_forwarded(run, error)
        destination = None
    if destination is None:
        yield
        return
    tunnel = Tunnel(client, run, destination, forwards)
    threading.Thread(target=_forward, args=(tunnel, run, forwards), daemon=True).start()
    try:
        yield
    finally:
        tunnel.close()


def _forward(tunnel: Tunnel, run: Run, forwards: list[Forward]) -> None:
    def announce(is_first: bool) -> None:
        if is_first:
            output.tell(map(str, forwards))

    try:
        tunnel.hold(announce)
    except (click.ClickException, SkerryError, OSError) as error:
        _warn_not_forwarded(run, error)


def _warn_not_forwarded(run: Run, error: Exception) -> None:
    output.warn(f"The ports of {run.name} are not forwarded. {error}")


def _attach(client: "Client", run: Run) -> None:
    """Return once the run is ending."""
    choose_forwards(run.spec.ports)  # Refuse a busy port before a wait that may be long.
    destination = find_destination(client, run)
    try:
        job = await_job(client, run)
    except click.ClickException:
        latest = client.get_run(run.id)
        if is_finished(latest) or latest.status == RunStatus.RUN_STATUS_STOPPING:
            return
        raise
    forwards = choose_forwards(run.spec.ports)
    tunnel = Tunnel(client, run, destination, forwards)
    entry = ConfigEntry(run, client.server)

    def on_connected(is_first: bool) -> None:
        entry.write(tunnel.destination)
        if is_first:
            entry.include()
            with suppress(BrokenPipeError):
                output.show(map(printable, _directions(run, job, entry.host, forwards)))
            output.note("Ctrl-C detaches, and leaves it running.")

    try:
        tunnel.hold(on_connected)
    finally:
        entry.remove()
        tunnel.close()


def _directions(run: Run, job: Job, host: str, forwards: list[Forward]) -> Iterator[str]:
    yield from map(str, forwards)
    if run.type == RunType.RUN_TYPE_DEV_ENVIRONMENT and (
        line := editor_line(run.spec.ide, host, job.attempts[-1].working_dir)
    ):
        yield line
    yield f"Connect with: ssh {host}"


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """Make a closed terminal or a `kill` clean up as Ctrl-C does."""
    numbers = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]
    numbers = [each for each in numbers if signal.getsignal(each) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
