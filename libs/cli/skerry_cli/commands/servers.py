"""`servers`: which server the other commands talk to."""

import os
import sys

import click

from skerry.home import find_home
from skerry.servers import LOCAL, Servers
from skerry.settings import DEFAULT_PROJECT
from skerry_cli import output
from skerry_cli.arguments import json_option
from skerry_cli.views.layout import Row, table

_OVERRIDES = ("SKERRY_SERVER", "SKERRY_ADDRESS", "SKERRY_TOKEN")


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def servers(ctx: click.Context, as_json: bool) -> None:
    """List the servers that you can use, or choose one."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_servers, as_json=as_json)


@servers.command("list")
@json_option
def list_servers(as_json: bool) -> None:
    """List the servers. A `*` marks the one that commands use."""
    known = Servers(find_home())
    chosen, found = chosen_server(known), known.readable()
    for name in sorted(set(known.names()) - set(found)):
        output.warn(f"{known.file_of(name)} is damaged, so {name} is left out.")
    listed = [
        {"name": name, "address": one.url, "project": one.project or DEFAULT_PROJECT}
        for name, one in found.items()
    ]
    if as_json:
        output.show_json({"servers": [one | {"current": one["name"] == chosen} for one in listed]})
    elif listed:
        rows = [Row([*one.values(), "*" if one["name"] == chosen else ""]) for one in listed]
        headings = ["NAME", "ADDRESS", "PROJECT", "CURRENT"]
        output.show(table(headings, rows, output.Screen.of(sys.stdout)))
    else:
        output.note("No servers. Start one with `skerry up --detach`, or `skerry login ADDRESS`.")
    warn_of_overrides(_OVERRIDES[1:])


@servers.command()
@click.argument("name")
def use(name: str) -> None:
    """Make a server the current one. `local` is the server of `skerry up`."""
    known = Servers(find_home())
    if name != LOCAL:
        require_server(name, known)
    known.use(name)
    output.note(f"The current server is {name}.")
    warn_of_overrides()


def chosen_server(known: Servers) -> str:
    return os.environ.get("SKERRY_SERVER") or known.current()


def require_server(name: str, known: Servers) -> None:
    if name not in (names := known.names()):
        others = f"You have {', '.join(names)}. " if names else ""
        raise click.ClickException(
            f"There is no server named {name!r}. {others}`skerry login` adds one."
        )


def warn_of_overrides(names: tuple[str, ...] = _OVERRIDES) -> None:
    for name in filter(os.environ.get, names):
        output.warn(f"{name} is set, and takes precedence. Unset it to use the current server.")
