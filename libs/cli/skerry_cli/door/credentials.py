"""The user's key and the gateway's host key, both kept in the home."""

import hashlib
import ipaddress
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from skerry.addresses import parse_address
from skerry.common.v1.access_pb2 import Role
from skerry.home import HTTPS, write_private
from skerry.runs.v1.runs_pb2 import Run
from skerry_cli import output
from skerry_cli.door.folder import locked, ssh_folder
from skerry_cli.door.openssh import Destination, program

if TYPE_CHECKING:
    from skerry import Client

_HOST_KEY = re.compile(r"ssh-ed25519 [A-Za-z0-9+/=]+")
_LOGIN = re.compile(r"[a-z0-9][a-z0-9_.-]*")


def find_destination(client: "Client", run: Run, replica: int = 0, node: int = 0) -> Destination:
    """Pins the gateway's host key, and sees that the caller has a registered key."""
    program("ssh")
    user = client.get_current_user()
    if not user.admin and user.roles.get(run.project, Role.ROLE_UNSPECIFIED) < Role.ROLE_MEMBER:
        raise click.ClickException(
            f"{user.name} may not enter {run.name}: "
            f"that needs the member role in project {run.project}. Ask its admin."
        )
    access = client.get_ssh_access()
    host, port = front_door_address(client, access.address)
    login = f"{run.name}.{run.project}" + (f".{replica}.{node}" if replica or node else "")
    if not (host_key := _HOST_KEY.match(access.host_key)) or not _LOGIN.fullmatch(login):
        raise click.ClickException("The server's answer is malformed. Check SKERRY_ADDRESS.")
    # Named after the key, so that it holds wherever the server moves to, and for no other server.
    alias = f"skerry-{hashlib.sha256(host_key[0].encode()).hexdigest()[:16]}"
    # A key ends with the token that registered it, so each token has its own.
    token = hashlib.sha256(client.token.encode()).hexdigest()[:8]
    key = ssh_folder("keys") / f"{quote(user.name, safe='')}.{token}@{alias}"
    with locked():
        known_hosts = _pin(alias, host_key[0])
        _ensure_key(client, key, user.name)
    return Destination(host, port, login, key, known_hosts, alias)


def front_door_address(client: "Client", advertised: str) -> tuple[str, int]:
    address = os.environ.get("SKERRY_SSH_ADDRESS") or advertised
    if not address:
        raise click.ClickException(
            "This server has no SSH front door. Its operator can set SKERRY_SSH_LISTEN."
        )
    try:
        host, port = parse_address(address)
    except ValueError:
        raise output.BadInput(
            f"The SSH address {address!r} is not HOST:PORT. Check SKERRY_SSH_ADDRESS."
        ) from None
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_unspecified:
            host = parse_address(client.address.removeprefix(HTTPS)).host
    return host, port


def _pin(alias: str, host_key: str) -> Path:
    path = ssh_folder() / "known_hosts"
    lines = path.read_bytes().splitlines() if path.exists() else []
    if (line := f"{alias} {host_key}".encode()) not in lines:
        write_private(path, b"\n".join([*lines, line, b""]))
    return path


def _ensure_key(client: "Client", key: Path, user: str) -> None:
    public = key.with_name(f"{key.name}.pub")
    if key.exists() and public.exists():
        registered = [each.public_key.split()[:2] for each in client.list_ssh_keys()]
        if public.read_text(errors="replace").split()[:2] in registered:
            key.chmod(0o600)  # ssh refuses it otherwise, and a restored backup may have lost this.
            return
    # A key that was removed from the server may have leaked, so it is never registered again.
    for path in (key, public):
        path.unlink(missing_ok=True)
    made = subprocess.run(
        [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "skerry ssh", "-f", key],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=30,
    )
    if made.returncode != 0:
        cause = (made.stderr or made.stdout).decode(errors="replace").strip()
        raise click.ClickException(f"ssh-keygen could not make {key}: {cause}")
    client.add_ssh_key(public.read_text().strip())
    output.note(f"Registered a new SSH key for {user}: {key}")
