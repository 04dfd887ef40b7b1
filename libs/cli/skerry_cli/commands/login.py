"""`login` and `logout`: storing and forgetting a server's token."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skerry.errors import AuthenticationError, SettingsError
from skerry.home import HTTPS, Credentials, find_home
from skerry.servers import LOCAL, Servers, checked_name
from skerry.settings import DEFAULT_PROJECT, checked_address, checked_token, plaintext_risk
from skerry_cli import output
from skerry_cli.commands.servers import chosen_server, require_server, warn_of_overrides
from skerry_cli.output import BadInput
from skerry_cli.secret_value import read_line_unseen
from skerry_cli.session import connect

if TYPE_CHECKING:
    from skerry import Client
    from skerry.gateway.v1.gateway_pb2 import User

_MAX_TOKEN_BYTES = 8192


@click.command()
@click.argument("address")
@click.option("--name", metavar="NAME", help="What to call the server (default: its host).")
@click.option("--project", metavar="NAME", help="The project to use on it by default.")
@click.option(
    "--ca-file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    envvar="SKERRY_CA_FILE",
    help="The certificate of a private CA.",
)
def login(address: str, name: str | None, project: str | None, ca_file: Path | None) -> None:
    """Store a token for a server, and make it the current one.

    ADDRESS is https://HOST:PORT, or HOST:PORT without TLS. The token is read from standard input,
    or from a prompt that does not show it.
    """
    known = Servers(find_home())
    try:
        url = checked_address(address, "The address")
        server = Credentials(url.removeprefix(HTTPS), "", url.startswith(HTTPS))
        name = _name_for(server, name, known)
        server = _with_earlier_choices(server, known.readable().get(name))
        if ca_file and server.tls:
            server = replace(server, ca_file=str(ca_file.expanduser().absolute()))
        if risk := plaintext_risk(server):
            output.warn(risk)
        server = replace(server, token=_read_token(url))
    except SettingsError as error:
        raise BadInput(error.message) from None
    with connect(quiet=True, credentials=server) as client:
        user = _user_of(client)
        project = _project_for(client, user, project, server.project)
    known.save(name, replace(server, project=project))
    known.use(name)
    output.note(f"Logged in to {url} as {user.name}, with {project} as the default project.")
    output.note(f"It is now the current server, named {name}.")
    warn_of_overrides()


@click.command()
@click.argument("name", required=False)
def logout(name: str | None) -> None:
    """Forget a server and its token (default: the current one).

    The token itself stays valid until it expires or `skerry token revoke` ends it.
    """
    known = Servers(find_home())
    name = name or chosen_server(known)
    if name == LOCAL:
        raise click.ClickException(
            f"{LOCAL} is the server of `skerry up`, which has no login. "
            "Name another; `skerry servers` lists them."
        )
    require_server(name, known)
    was_current = name == known.current()
    known.forget(name)
    output.note(f"Logged out of {name}.")
    if was_current:
        output.note(f"The current server is now {LOCAL}. `skerry servers use NAME` picks another.")


def _name_for(server: Credentials, given: str | None, known: Servers) -> str:
    logins = {name: one for name, one in known.readable().items() if name != LOCAL}
    same = [name for name, one in logins.items() if one.url == server.url]
    if known.current() in same:
        same = [known.current()]
    name = given or next(iter(same), server.host.lower().replace(":", "-").strip("-_.")[:100])
    if checked_name(name) == LOCAL:
        raise BadInput(f"{LOCAL} is the server of `skerry up`. Choose another with --name.")
    if not given and not same and name in logins:
        raise BadInput(f"{name} already stands for {logins[name].url}. Choose a name with --name.")
    return name


def _with_earlier_choices(server: Credentials, earlier: Credentials | None) -> Credentials:
    """A new token for the same server needs neither its CA nor its project again."""
    return earlier if earlier and earlier.url == server.url else server


def _read_token(url: str) -> str:
    if sys.stdin.isatty():
        data = read_line_unseen(f"Token for {url} (not shown): ")
    else:
        data = sys.stdin.buffer.read(_MAX_TOKEN_BYTES)
    if not (text := data.decode("utf-8-sig", errors="replace").strip()):
        raise BadInput(
            "There is no token. Give it on standard input, as in `skerry login ADDRESS < FILE`. "
            "An admin makes one with `skerry token create`."
        )
    return checked_token(text, "The token")


def _user_of(client: "Client") -> "User":
    try:
        return client.get_current_user()
    except AuthenticationError as error:
        cause = error.message if error.reason in ("TOKEN_EXPIRED", "TOKEN_REVOKED") else ""
        raise click.ClickException(
            f"Skerry at {client.address} refused the token, so nothing is stored. "
            + (cause or "An admin makes one with `skerry token create`.")
        ) from None


def _project_for(client: "Client", user: "User", given: str | None, earlier: str | None) -> str:
    names = sorted(project.name for project in client.list_projects())
    if given and given not in names:
        raise click.ClickException(
            f"{user.name} has no project {given!r}, so nothing is stored. "
            + (f"Choose among {', '.join(names[:20])}." if names else "Ask an admin to add you.")
        )
    usable = (name for name in (given, earlier, DEFAULT_PROJECT, *names) if name and name in names)
    return next(usable, DEFAULT_PROJECT)
