"""`fleet`: the hosts that runs are placed on."""

import sys
from datetime import UTC, datetime

import click

from skerry_cli import output
from skerry_cli.arguments import FLEET, json_option
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.fleets import fleet_details, fleets_table


@click.group()
def fleet() -> None:
    """Look at fleets and their instances."""


@fleet.command("list")
@json_option
def list_fleets(as_json: bool) -> None:
    """List fleets, and how much of each is in use."""
    with connect() as client:
        fleets = list(client.list_fleets())
    if as_json:
        output.show_json({"fleets": fleets})
    elif fleets:
        output.show(fleets_table(fleets, datetime.now(UTC), Screen.of(sys.stdout)))
    else:
        output.note("No fleets.")


@fleet.command("get")
@click.argument("name", type=FLEET)
@json_option
def get_fleet(name: str, as_json: bool) -> None:
    """Show a fleet and its instances."""
    with connect() as client:
        found = client.get_fleet(name)
    if as_json:
        output.show_json(found)
    else:
        output.show(fleet_details(found, datetime.now(UTC), Screen.of(sys.stdout)))
