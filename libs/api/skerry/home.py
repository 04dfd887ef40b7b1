"""Where a home is, and the credentials that `skerry up` leaves in it for clients."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

CREDENTIALS_FILE = "client.json"
HTTPS = "https://"
_OPTIONAL = ("ca_file", "server_name", "project")


@dataclass(frozen=True)
class Credentials:
    address: str  # HOST:PORT
    token: str = field(repr=False)
    tls: bool = False
    ca_file: str | None = None  # None for the system's authorities.
    server_name: str | None = None  # What the certificate names, if not the host.
    project: str | None = None

    @property
    def url(self) -> str:
        """The address as settings write it."""
        return HTTPS + self.address if self.tls else self.address

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0].strip("[]")


def find_home() -> Path:
    if named := os.environ.get("SKERRY_HOME"):
        return Path(named).expanduser().absolute()
    if sys.platform == "linux" and os.geteuid() == 0:
        return Path("/var/lib/skerry")
    return Path.home() / ".skerry"


def read_credentials(home: Path) -> Credentials | None:
    """Return None if the home has none. Raises OSError or ValueError if they are unreadable."""
    return read_credentials_file(home / CREDENTIALS_FILE)


def write_credentials(home: Path, credentials: Credentials) -> None:
    write_credentials_file(home / CREDENTIALS_FILE, credentials)


def read_credentials_file(path: Path) -> Credentials | None:
    try:
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    match stored:
        case {"address": str(url), "token": str(token)}:
            more = {key: stored[key] for key in _OPTIONAL if stored.get(key)}
            if wrong := [key for key, value in more.items() if not isinstance(value, str)]:
                raise ValueError(f"its `{wrong[0]}` is not text")
            if "ca_file" in more:
                more["ca_file"] = str(path.parent / more["ca_file"])
            return Credentials(url.removeprefix(HTTPS), token, url.startswith(HTTPS), **more)
    raise ValueError("it needs an `address` and a `token`")


def write_credentials_file(path: Path, credentials: Credentials) -> None:
    stored = {"address": credentials.url, "token": credentials.token}
    stored |= {key: value for key in _OPTIONAL if (value := getattr(credentials, key))}
    write_private(path, json.dumps(stored, indent=2).encode())


def write_private(path: Path, content: bytes, mode: int = 0o600) -> None:
    """A reader sees the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.new")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
