"""`audit`: who changed what, other than runs."""

import sys

import click

from skerry_cli import output
from skerry_cli.arguments import json_option
from skerry_cli.history import limit_option, take_latest
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.access import audit_table


@click.command()
@click.option(
    "-a",
    "--all",
    "--all-projects",
    "everything",
    is_flag=True,
    help="All projects, and users, tokens and keys. For the installation's admins.",
)
@limit_option
@json_option
def audit(everything: bool, limit: int, as_json: bool) -> None:
    """Show who changed members, fleets, secrets and budgets.

    It is for the project's admins. `skerry events` shows who changed runs.
    """
    with connect() as client:
        newest_first = client.list_all_audit_events() if everything else client.list_audit_events()
        latest = take_latest(newest_first, limit)
    if as_json:
        output.show_json({"events": latest})
    elif latest:
        output.show(audit_table(latest[::-1], Screen.of(sys.stdout), name_projects=everything))
    else:
        output.note(f"Nobody has changed anything{'' if everything else ' in this project'} yet.")
