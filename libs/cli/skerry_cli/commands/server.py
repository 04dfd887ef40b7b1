"""`up`, `down` and `status`: the server on this machine."""

import os
import sys
from contextlib import suppress
from dataclasses import asdict

import click

from skerry.errors import SettingsError
from skerry.servers import LOCAL, Servers
from skerry_cli import output
from skerry_cli.arguments import json_option
from skerry_cli.server_side import server_home
from skerry_cli.views.layout import Row, fields, table
from skerry_embedded.addresses import LOOPBACK, parse_listening_host
from skerry_embedded.layout import Home

DEFAULT_PORT = 7420


def _listening_host(ctx: click.Context, param: click.Parameter, value: str) -> str:
    try:
        return parse_listening_host(value)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


def _note_other_server(home: Home) -> None:
    with suppress(SettingsError):
        if (current := os.environ.get("SKERRY_SERVER") or Servers(home.root).current()) != LOCAL:
            output.note(
                f"This is the server of this machine, and other commands go to the one "
                f"named `{current}`. `skerry servers use {LOCAL}` changes that."
            )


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
@click.option(
    "--bind",
    default=LOOPBACK,
    show_default=True,
    metavar="ADDRESS",
    callback=_listening_host,
    help="The IP address to listen on; 0.0.0.0 for all. Beyond loopback, set `tls` in config.yml.",
)
@click.option("--allow-plaintext", is_flag=True, help="Listen beyond loopback without TLS.")
def up(detach: bool, port: int, bind: str, allow_plaintext: bool) -> None:
    """Start the server, and restart any part that dies."""
    with server_home() as home:
        from skerry_embedded import announcements, launch

        is_allowed = allow_plaintext or os.environ.get("SKERRY_ALLOW_PLAINTEXT") == "1"
        listening = launch.Listening(port, bind, is_allowed)
        _note_other_server(home)
        if not detach:
            launch.up_in_foreground(home, listening)
        plan = launch.up_detached(home, listening)
    output.show([f"{announcements.greeting(home, plan)} `skerry down` stops it."])


@click.command()
def down() -> None:
    """Stop the server and its local jobs, and keep the data.

    Rented machines are not given back. It warns of those that go on billing.
    """
    with server_home() as home:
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
    with server_home() as home:
        from skerry_embedded.status import read_status

        _note_other_server(home)
        found = read_status(home)
    if as_json:
        output.show_json(asdict(found))
        return
    screen = output.Screen.of(sys.stdout)
    summary = [
        ("API", found.url),
        ("Services", found.services_url),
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
