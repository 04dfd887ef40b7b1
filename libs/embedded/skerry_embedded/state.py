"""What the supervisor was asked to run, and its record of what is running."""

import json
import socket
from dataclasses import asdict, dataclass, field
from typing import Any

from skerry.addresses import Address
from skerry_embedded import disk
from skerry_embedded.addresses import LOOPBACK
from skerry_embedded.layout import Home
from skerry_embedded.processes import Process

# Where this machine reaches what listens on all of its addresses.
_OWN_HOSTS = {"0.0.0.0": LOOPBACK, "::": "::1"}


@dataclass(frozen=True)
class Tls:
    cert_file: str
    key_file: str
    ca_file: str | None  # None for the system's authorities.
    name: str  # One that the certificate is good for.


@dataclass(frozen=True)
class Plan:
    port: int
    ssh_port: int
    envoy: str
    postgres_programs: str | None  # None when the database is the operator's own.
    local_fleet_price: str | None  # None when the local fleet is off.
    limits: dict[str, str]
    inherits_jobs: bool  # A killed supervisor's jobs may be running; a failed start spares them.
    redis_program: str | None = None  # None when Redis is the operator's own, or off.
    services_port: int = 0
    bind: str = LOOPBACK
    tls: Tls | None = None
    telemetry_port: int | None = None

    @property
    def host(self) -> str:
        """Where this machine reaches the three ports."""
        return _OWN_HOSTS.get(self.bind, self.bind)

    @property
    def address(self) -> str:
        return str(Address(self.host, self.port))

    @property
    def services_address(self) -> str:
        return str(Address(self.host, self.services_port))

    @property
    def ssh_address(self) -> str:
        return str(Address(self.host, self.ssh_port))

    @property
    def url(self) -> str:
        """The API's address for other machines, as SKERRY_ADDRESS takes it."""
        return f"{'https://' if self.tls else ''}{Address(self._public_host, self.port)}"

    @property
    def services_url(self) -> str:
        own = (
            f"{'https' if self.tls else 'http'}://{Address(self._public_host, self.services_port)}"
        )
        return self.limits.get("SKERRY_SERVICES_URL", own)

    @property
    def _public_host(self) -> str:
        if self.tls:
            return self.tls.name
        return socket.gethostname() if self.bind in _OWN_HOSTS else self.bind

    def save(self, home: Home) -> None:
        disk.write_private(home.run / "plan.json", json.dumps(asdict(self)))

    @classmethod
    def load(cls, home: Home) -> "Plan":
        stored = json.loads((home.run / "plan.json").read_bytes())
        tls = stored.pop("tls", None)
        return cls(**stored, tls=Tls(**tls) if tls else None)


@dataclass
class PartState:
    process: Process | None = None
    restarts: int = 0

    def succeeded_by(self, process: Process | None) -> "PartState":
        """Count a restart if `process` is another than the one last seen."""
        if process is None or process == self.process:
            return self
        return PartState(process, self.restarts + (self.process is not None))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "PartState":
        return cls(stored["process"] and Process(**stored["process"]), stored["restarts"])


@dataclass
class State:
    supervisor: Process
    ready: bool = False
    parts: dict[str, PartState] = field(default_factory=dict)
    shim: PartState = field(default_factory=PartState)  # Only watched: the gateway restarts it.

    def living_parts(self) -> dict[str, Process]:
        parts = self.parts.items()
        return {name: p.process for name, p in parts if p.process and p.process.is_alive()}

    def save(self, home: Home) -> None:
        disk.write_private(home.run / "state.json", json.dumps(asdict(self)))

    @classmethod
    def load(cls, home: Home) -> "State | None":
        """Return None after a clean stop, and after a power cut that tore the file."""
        try:
            stored = json.loads((home.run / "state.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        parts = {name: PartState.from_json(part) for name, part in stored["parts"].items()}
        shim = PartState.from_json(stored["shim"])
        return cls(Process(**stored["supervisor"]), stored["ready"], parts, shim)

    @staticmethod
    def erase(home: Home) -> None:
        (home.run / "state.json").unlink(missing_ok=True)
