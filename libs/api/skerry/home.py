"""Where a home is, and the credentials that `skerry up` leaves in it for clients."""

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

CREDENTIALS_FILE = "client.json"


@dataclass(frozen=True)
class Credentials:
    address: str
    token: str


def find_home() -> Path:
    if named := os.environ.get("SKERRY_HOME"):
        return Path(named).expanduser().absolute()
    if sys.platform == "linux" and os.geteuid() == 0:
        return Path("/var/lib/skerry")
    return Path.home() / ".skerry"


def read_credentials(home: Path) -> Credentials | None:
    """Return None if the home has none. Raises OSError or ValueError if they are unreadable."""
    try:
        stored = json.loads((home / CREDENTIALS_FILE).read_bytes())
    except FileNotFoundError:
        return None
    match stored:
        case {"address": str(address), "token": str(token)}:
            return Credentials(address, token)
    raise ValueError("it needs an `address` and a `token`")


def write_credentials(home: Path, credentials: Credentials) -> None:
    draft = home / f"{CREDENTIALS_FILE}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(asdict(credentials), file, indent=2)
    draft.replace(home / CREDENTIALS_FILE)
