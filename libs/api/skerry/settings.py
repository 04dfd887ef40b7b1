"""Finds the server, the token and the project: in arguments, the environment, then the home."""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from skerry.addresses import parse_address
from skerry.errors import SettingsError
from skerry.home import HTTPS, Credentials, find_home
from skerry.servers import LOCAL, Servers, checked_name

DEFAULT_PROJECT = "main"

_TOKEN = re.compile(r"[!-~]{1,4096}")


@dataclass(frozen=True)
class Settings:
    """What the caller or the environment fixed. The rest is read from the home, on each use."""

    home: Path
    project: str
    server: str | None  # Chosen once, so that `skerry servers use` moves no client that is at work.
    url: str | None
    token: str | None = field(repr=False)
    ca_file: str | None
    given: Credentials | None = None  # In place of a server in the home.

    def credentials(self) -> Credentials:
        found = self._stored(self.server) if self.server else self.given or Credentials("", "")
        source = Servers(self.home).file_of(self.server or LOCAL)
        url = self.url or checked_address(found.url, f"The address in {source}")
        return replace(
            found,
            address=url.removeprefix(HTTPS),
            tls=url.startswith(HTTPS),
            token=self.token or checked_token(found.token, f"The token in {source}"),
            ca_file=self.ca_file or found.ca_file,
            server_name=found.server_name if url == found.url else None,
        )

    def _stored(self, server: str) -> Credentials:
        if (stored := Servers(self.home).read(server)) is not None:
            return stored
        if server != LOCAL:
            raise SettingsError(
                f"There is no server named {server}. "
                "`skerry servers` lists those that you have, and `skerry login` adds one."
            )
        if self.url:
            raise SettingsError(
                f"There is no token for {self.url}. Run `skerry login {self.url}`, or set "
                "SKERRY_TOKEN, with what `skerry token print` shows on the server."
            )
        raise SettingsError(
            f"Skerry is not up: there are no credentials in {self.home}. Start it with "
            "`skerry up --detach`, or reach another with `skerry login ADDRESS`, "
            "or with SKERRY_ADDRESS and SKERRY_TOKEN."
        )


def find_settings(
    address: str | None,
    token: str | None,
    project: str | None,
    home: Path | None,
    server: str | Credentials | None = None,
    ca_file: Path | None = None,
) -> Settings:
    # A server that the caller names is not moved by variables that were meant for another.
    environment = {} if server else os.environ
    if address:
        address = checked_address(address, "The address")
    elif named := environment.get("SKERRY_ADDRESS"):
        address = checked_address(named, "SKERRY_ADDRESS")
    if token:
        token = checked_token(token, "The token")
    elif named := environment.get("SKERRY_TOKEN"):
        token = checked_token(named, "SKERRY_TOKEN")
    authority = ca_file or environment.get("SKERRY_CA_FILE")
    authority = os.path.abspath(os.path.expanduser(authority)) if authority else None
    try:
        servers = Servers(home := home or find_home())
    except RuntimeError:
        raise SettingsError("Cannot find your home folder. Set SKERRY_HOME to a path.") from None
    if isinstance(server, Credentials):
        project = project or server.project or DEFAULT_PROJECT
        return Settings(home, project, None, address, token, authority, server)
    if server := server or environment.get("SKERRY_SERVER") or None:
        checked_name(server)
    elif not (address and token):
        server = _server_at(address, servers) if address else servers.current()
    if not (project := project or os.environ.get("SKERRY_PROJECT")):
        stored = servers.read(server) if server else None
        project = (stored and stored.project) or DEFAULT_PROJECT
    if not project.isprintable():
        raise SettingsError(f"{project!r} is not a project's name. Check SKERRY_PROJECT.")
    return Settings(home, project, server, address, token, authority)


def _server_at(url: str, servers: Servers) -> str:
    """The token of a login goes only to the address that it was given for."""
    names = [name for name, stored in servers.readable().items() if stored.url == url]
    if not names:
        return LOCAL
    return servers.current() if servers.current() in names else names[0]


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]").lower().removesuffix(".")
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return ip.is_loopback or ip.is_unspecified


def plaintext_risk(server: Credentials) -> str | None:
    """A warning, if the token would cross the network unencrypted."""
    if server.tls or is_loopback(server.address) or os.environ.get("SKERRY_ALLOW_PLAINTEXT") == "1":
        return None
    return (
        f"The token goes to {server.address} unencrypted. Use an https:// address, or set "
        "SKERRY_ALLOW_PLAINTEXT=1 if you trust the network."
    )


def checked_address(address: str, source: str) -> str:
    """Return `HOST:PORT` or `https://HOST:PORT`."""
    scheme, rest = "", address.strip()
    if rest.lower().startswith(HTTPS):
        scheme, rest = HTTPS, rest[len(HTTPS) :].removesuffix("/")
    for candidate in (rest, f"{rest}:443") if scheme else (rest,):
        with suppress(ValueError):
            return f"{scheme}{parse_address(candidate)}"
    raise SettingsError(
        f"{source} is {address!r}, which is not HOST:PORT. Write it like 127.0.0.1:7420, "
        "or with TLS like https://skerry.example.com:7420."
    )


def checked_token(token: str, source: str) -> str:
    if not (match := _TOKEN.fullmatch(token.strip())):
        raise SettingsError(
            f"{source} is malformed: a token is one word of ASCII. "
            "`skerry token print` shows it on the server."
        )
    return match[0]
