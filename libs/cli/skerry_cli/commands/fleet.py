"""`fleet`: the hosts that runs are placed on."""

import sys
from datetime import UTC, datetime

import click

from skerry_cli import output
from skerry_cli.arguments import FLEET, json_option, yes_option
from skerry_cli.exit_codes import FAILURE
from skerry_cli.fleet_progress import follow_fleet
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.fleets import fleet_details, fleets_table


@click.group()
def fleet() -> None:
    """Look at fleets and their instances, and delete them."""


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


@fleet.command("delete")
@click.argument("name", type=FLEET)
@click.option("--instance", metavar="NAME", default="", help="Delete only this instance.")
@click.option("--force", is_flag=True, help="Declare hosts that are unreachable gone.")
@yes_option
@json_option
@click.pass_context
def delete_fleet(
    ctx: click.Context, name: str, instance: str, force: bool, yes: bool, as_json: bool
) -> None:
    """Delete a fleet, or one of its instances.

    Its hosts take no new work. Once their jobs have ended, the agent is removed from your own
    hosts, and rented machines are given back.
    """
    if not yes:
        output.require_terminal("fleet delete")
    with connect() as client:
        found = client.get_fleet(name)
        what = f"instance {instance} of fleet {found.name}" if instance else f"fleet {found.name}"
        if not yes and not output.confirm(f"Delete {what}?"):
            output.note("Nothing was deleted.")
            ctx.exit(FAILURE)
        deleting = client.delete_fleet(found.id, instance, force)
        for gone in sorted(
            {one.name for one in found.instances} - {one.name for one in deleting.instances}
        ):
            output.note(f"{gone}: removed")
        found = follow_fleet(client, deleting, only_leaving=True)
    if found.HasField("delete_time"):
        output.note(f"{found.name}: deleted")
    elif found.deleting:
        output.note(f"{found.name}: it is deleted once the instances above have gone")
    if as_json:
        output.show_json(found)
