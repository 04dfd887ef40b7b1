"""What the server keeps where in its home."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from skerry_embedded.errors import ServerError

# Each service's name as a part, and its Python package.
SERVICES = {
    "runs": "skerry_runs",
    "fleets": "skerry_fleets",
    "offers": "skerry_offers",
    "metering": "skerry_metering",
    "agent-gateway": "skerry_gateway",
}
# The names of more sockets in `Home.run`.
XDS = "xds"
READY = "ready"
ENVOY_ADMIN = "envoy-admin"
METRICS = "metrics"


def socket_path(service: str, run_folder: str = "/proc/self/cwd") -> str:
    """Parts run inside `Home.run`, so this fits a socket's 107 bytes however deep the home is."""
    return f"{run_folder}/{service}.sock"


@contextmanager
def short_path(folder: Path) -> Iterator[str]:
    """The same for a process that runs elsewhere: its own name for a folder that has sockets."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Home:
    root: Path

    @property
    def config(self) -> Path:
        return self.root / "config.yml"

    @property
    def database(self) -> Path:
        return self.root / "postgres"

    @property
    def local_agent(self) -> Path:
        return self.root / "local-agent"

    @property
    def catalogs(self) -> Path:
        """The last good copy of each backend's price catalog."""
        return self.root / "catalogs"

    @property
    def backends(self) -> Path:
        return self.run / "backends.json"

    @property
    def keys(self) -> Path:
        return self.root / "keys"

    @property
    def service_token(self) -> Path:
        return self.keys / "service-token"

    @property
    def encryption_key(self) -> Path:
        return self.keys / "encryption-key"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def run(self) -> Path:
        """Sockets, and files that mean something only while the server is up."""
        return self.root / "run"

    @property
    def traffic(self) -> Path:
        """The sockets that lead to replicas, in a folder for each SSH host."""
        return self.run / "traffic"

    @property
    def restoring(self) -> Path:
        """Where `restore` prepares the home's contents."""
        return self.root / ".restoring"

    def log(self, part: str) -> Path:
        return self.logs / f"{part}.log"

    def create(self) -> None:
        try:
            for folder in (self.root, self.run, self.keys, self.logs):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.check_owner()
            for folder in (self.run, self.keys, self.logs):
                folder.chmod(0o700)  # A restored backup may have lost the modes.
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise ServerError(
                f"Cannot use {error.filename} for Skerry's home: {cause}. "
                "Set SKERRY_HOME to a folder that you can write to."
            ) from error

    def check_owner(self) -> None:
        """Root would otherwise leave files in a user's home that the user cannot open."""
        if (owner := self.run.stat().st_uid) != os.geteuid():
            raise ServerError(
                f"The home {self.root} belongs to user {owner}. "
                "Run this as that user, or set SKERRY_HOME to a folder of your own."
            )
