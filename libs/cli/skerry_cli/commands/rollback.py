"""`rollback` and `revisions`: a service's history."""

import sys

import click

from skerry_cli import output
from skerry_cli.arguments import ACTIVE_RUN, COUNT, RUN, idle_yes_option, json_option
from skerry_cli.following import follow_all
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.services import revisions_table


@click.command()
@click.argument("name", metavar="RUN", type=ACTIVE_RUN)
@click.option("--to", metavar="N", type=COUNT, help="Which revision (default: the last good one).")
@click.option("-d", "--detach", is_flag=True, help="Do not follow the rollout.")
@idle_yes_option
@json_option
@click.pass_context
def rollback(ctx: click.Context, name: str, to: int | None, detach: bool, as_json: bool) -> None:
    """Take a service back to an earlier revision.

    Its count, scaling and other settings that change in place stay as they are.
    """
    with connect() as client:
        run = client.rollback_run(name, to)
        output.note(f"{run.name}: going to revision {run.revision}")
        if not detach:
            ctx.exit(follow_all(client, [run], as_json))
    if as_json:
        output.show_json(run)


@click.command()
@click.argument("name", metavar="RUN", type=RUN)
@json_option
def revisions(name: str, as_json: bool) -> None:
    """List a service's revisions, newest first."""
    with connect() as client:
        found = list(client.list_revisions(name))
    if as_json:
        output.show_json({"revisions": found})
    else:
        output.show(revisions_table(found, Screen.of(sys.stdout)))
