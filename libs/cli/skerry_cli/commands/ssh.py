"""`ssh` and `attach`: ways into a running job."""

import os
import shlex
import subprocess
import sys

import click

from skerry.progress import first_replica
from skerry_cli.arguments import ACTIVE_RUN, INDEX
from skerry_cli.door.arrival import await_job, refuse_finished
from skerry_cli.door.credentials import find_destination
from skerry_cli.session import connect


@click.command()
@click.argument("name", metavar="RUN", type=ACTIVE_RUN)
@click.option("--replica", metavar="N", type=INDEX, help="Which replica (default: the first).")
@click.option("--node", metavar="N", type=INDEX, default=0, help="Which node, from 0.")
@click.option("-t", "--tty", is_flag=True, help="Give COMMAND a terminal.")
@click.argument("command", metavar="[-- COMMAND]", nargs=-1)
@click.pass_context
def ssh(
    ctx: click.Context,
    name: str,
    replica: int | None,
    node: int,
    tty: bool,
    command: tuple[str, ...],
) -> None:
    """Open a shell in a running job, or run a command there.

    A COMMAND of one argument is a line for the job's shell; several arguments stay separate
    words. Exits with the command's code, or 255 if the connection fails.
    """
    with connect() as client:
        run = client.get_run(name)
        refuse_finished(run)
        replica = first_replica(run) if replica is None else replica
        destination = find_destination(client, run, replica, node)
        await_job(client, run, replica, node)
    wants_terminal = tty or (not command and sys.stdin.isatty())
    arguments = destination.command("-tt" if wants_terminal else "-T")
    if command:
        arguments.append(command[0] if len(command) == 1 else shlex.join(command))
    if sys.platform == "win32":
        ctx.exit(subprocess.call(arguments))
    os.execv(arguments[0], arguments)


@click.command()
@click.argument("name", metavar="RUN", type=ACTIVE_RUN)
@click.pass_context
def attach(ctx: click.Context, name: str) -> None:
    """Forward a run's ports, and make `ssh RUN` work.

    Prints the editor's link for a dev environment. Stays until Ctrl-C or the run's end.
    """
    from skerry_cli.attachment import attach_to

    with connect() as client:
        ctx.exit(attach_to(client, client.get_run(name)))
