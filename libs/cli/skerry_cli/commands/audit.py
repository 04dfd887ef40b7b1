"""`audit`: who changed what, other than runs."""

import sys
from itertools import islice

import click

from skerry_cli import output
from skerry_cli.arguments import COUNT, json_option
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.access import audit_table


@click.command()
@click.option(
    "-a",
    "--all",
    "everything",
    is_flag=True,
    help="All projects, and users, tokens and keys. For the installation's admins.",
)
@click.option("--limit", type=COUNT, default=100, metavar="N", help="The latest N (default: 100).")
@json_option
def audit(everything: bool, limit: int, as_json: bool) -> None:
    """Show who changed members, fleets, secrets and budgets.

    It is for the project's admins. `skerry events` shows who changed runs.
    """
    with connect() as client:
        newest_first = client.list_all_audit_events() if everything else client.list_audit_events()
        latest = list(islice(newest_first, limit))
        if next(newest_first, None) is not None:
            output.note(f"Showing the latest {limit}. Raise --limit for earlier events.")
    if as_json:
        output.show_json({"events": latest})
    elif latest:
        output.show(audit_table(latest[::-1], Screen.of(sys.stdout), name_projects=everything))
    else:
        output.note(f"Nobody has changed anything{'' if everything else ' in this project'} yet.")
