"""`up`, `down` and `status`: the server on this machine."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import click

from skerry.home import find_home
from skerry_cli import output
from skerry_cli.arguments import json_option
from skerry_cli.views.layout import Row, fields, table
from skerry_embedded.errors import ConfigError, ServerError
from skerry_embedded.layout import Home

DEFAULT_PORT = 7420


@contextmanager
def _server_home() -> Iterator[Home]:
    """The rest of `skerry_embedded` needs Linux, so commands import it inside this."""
    if sys.platform != "linux":
        raise click.ClickException(
            "Skerry's server needs Linux. From this system, use one that runs elsewhere: "
            "set SKERRY_ADDRESS and SKERRY_TOKEN."
        )
    try:
        yield Home(find_home())
    except ConfigError as error:
        raise output.BadInput(str(error)) from error
    except ServerError as error:
        raise click.ClickException(str(error)) from error


@click.command()
@click.option("-d", "--detach", is_flag=True, help="Return once runs can be applied.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    metavar="N",
    help="The API's port; services are on N+1, and SSH on N+2. 0 picks free ones.",
)
def up(detach: bool, port: int) -> None:
    """Start the server, and restart any part that dies."""
    with _server_home() as home:
        from skerry_embedded import announcements, launch

        if not detach:
            launch.up_in_foreground(home, port)
        plan = launch.up_detached(home, port)
    output.show([f"{announcements.greeting(home, plan)} `skerry down` stops it."])


@click.command()
def down() -> None:
    """Stop the server and its local jobs, and keep the data.

    Rented machines are not given back. It warns of those that go on billing.
    """
    with _server_home() as home:
        from skerry_cli import billing
        from skerry_embedded import teardown

        fleets = billing.fleets_of(home.root)
        was_up = teardown.down(home)
    output.show(["Skerry is down." if was_up else f"Skerry is not up in {home.root}."])
    if fleets is None and was_up:
        output.warn(billing.UNCHECKED)
    elif warning := "\n".join(billing.still_billing(fleets or [])):
        output.warn(warning)


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the server's address, and check each of its processes."""
    with _server_home() as home:
        from skerry_embedded.status import read_status

        found = read_status(home)
    if as_json:
        output.show_json(asdict(found))
        return
    screen = output.Screen.of(sys.stdout)
    summary = [
        ("API", found.api),
        ("Services", found.services),
        ("SSH", found.ssh),
        ("Home", found.home),
        ("Supervisor", f"pid {found.pid}"),
    ]
    rows = [
        Row([each.name, str(each.pid or "-"), "yes" if each.healthy else "NO", str(each.restarts)])
        for each in found.processes
    ]
    headings = ["PROCESS", "PID", "HEALTHY", "RESTARTS"]
    output.show([*fields(summary, screen), "", *table(headings, rows, screen)])
