"""`ps`, `get` and `events`: looking at runs."""

import sys
from datetime import UTC, datetime

import click

from skerry_cli import output
from skerry_cli.arguments import RUN, json_option
from skerry_cli.history import limit_option, take_latest
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.runs import events_table, run_details, runs_table


@click.command()
@click.option("-a", "--all", "everything", is_flag=True, help="Include finished runs.")
@json_option
def ps(everything: bool, as_json: bool) -> None:
    """List active runs, newest first."""
    with connect() as client:
        runs = list(client.list_runs(active_only=not everything))
    if as_json:
        output.show_json({"runs": runs})
    elif runs:
        output.show(runs_table(runs, datetime.now(UTC), Screen.of(sys.stdout)))
    elif everything:
        output.note("No runs yet. Start one with `skerry apply -f FILE`.")
    else:
        output.note("No active runs. `skerry ps -a` lists finished ones too.")


@click.command()
@click.argument("name", metavar="RUN", type=RUN)
@json_option
def get(name: str, as_json: bool) -> None:
    """Show a run, its spec and its attempts."""
    with connect() as client:
        run = client.get_run(name)
    if as_json:
        output.show_json(run)
    else:
        output.show(run_details(run, datetime.now(UTC), Screen.of(sys.stdout)))


@click.command()
@click.argument("name", metavar="[RUN]", type=RUN, required=False)
@limit_option
@json_option
def events(name: str | None, limit: int, as_json: bool) -> None:
    """Show what happened to a run, or to all."""
    with connect() as client:
        latest = take_latest(client.list_events(name), limit)
    if as_json:
        output.show_json({"events": latest})
    elif latest:
        output.show(events_table(latest[::-1], Screen.of(sys.stdout), name_runs=name is None))
    else:
        output.note("No events yet.")
