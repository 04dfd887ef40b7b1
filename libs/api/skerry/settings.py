"""Finds the server, the token and the project: in arguments, the environment, then the home."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from skerry.errors import SettingsError
from skerry.home import CREDENTIALS_FILE, Credentials, find_home, read_credentials

DEFAULT_PROJECT = "main"

_ADDRESS = re.compile(r"(?:[A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]+\]):(?P<port>[0-9]{1,5})")
_TOKEN = re.compile(r"[!-~]{1,4096}")


@dataclass(frozen=True)
class Settings:
    """What the caller or the environment fixed. The rest is read from the home, on each use."""

    home: Path
    project: str
    address: str | None
    token: str | None = field(repr=False)

    def credentials(self) -> Credentials:
        if self.address and self.token:
            return Credentials(self.address, self.token)
        stored = self._stored()
        source = str(self.home / CREDENTIALS_FILE)
        return Credentials(
            self.address or _checked_address(stored.address, f"The address in {source}"),
            self.token or _checked_token(stored.token, f"The token in {source}"),
        )

    def _stored(self) -> Credentials:
        try:
            stored = read_credentials(self.home)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise SettingsError(
                f"Cannot read the credentials in {self.home / CREDENTIALS_FILE}: {cause}. "
                "`skerry up` writes them; or set SKERRY_ADDRESS and SKERRY_TOKEN."
            ) from None
        if stored is not None:
            return stored
        if self.address:
            raise SettingsError(
                f"There is no token for {self.address}. "
                "Set SKERRY_TOKEN to what `skerry token print` shows on the server."
            )
        raise SettingsError(
            f"Skerry is not up: there are no credentials in {self.home}. "
            "Start it with `skerry up --detach`, or set SKERRY_ADDRESS and SKERRY_TOKEN."
        )


def find_settings(
    address: str | None, token: str | None, project: str | None, home: Path | None
) -> Settings:
    if address:
        address = _checked_address(address, "The address")
    elif named := os.environ.get("SKERRY_ADDRESS"):
        address = _checked_address(named, "SKERRY_ADDRESS")
    if token:
        token = _checked_token(token, "The token")
    elif named := os.environ.get("SKERRY_TOKEN"):
        token = _checked_token(named, "SKERRY_TOKEN")
    project = project or os.environ.get("SKERRY_PROJECT") or DEFAULT_PROJECT
    if not project.isprintable():
        raise SettingsError(f"{project!r} is not a project's name. Check SKERRY_PROJECT.")
    try:
        return Settings(home or find_home(), project, address, token)
    except RuntimeError:
        raise SettingsError("Cannot find your home folder. Set SKERRY_HOME to a path.") from None


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]").lower().removesuffix(".")
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return ip.is_loopback or ip.is_unspecified


def _checked_address(address: str, source: str) -> str:
    match = _ADDRESS.fullmatch(address.strip())
    if not match or not 0 < int(match["port"]) < 65536:
        raise SettingsError(
            f"{source} is {address!r}, which is not HOST:PORT. Write it like 127.0.0.1:7420."
        )
    return match[0]


def _checked_token(token: str, source: str) -> str:
    if not (match := _TOKEN.fullmatch(token.strip())):
        raise SettingsError(
            f"{source} is malformed: a token is one word of ASCII. "
            "`skerry token print` shows it on the server."
        )
    return match[0]
