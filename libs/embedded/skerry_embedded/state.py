"""What the supervisor was asked to run, and its record of what is running."""

import json
from dataclasses import asdict, dataclass, field

from skerry_embedded import disk
from skerry_embedded.layout import Home
from skerry_embedded.processes import Process

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Plan:
    port: int
    envoy: str
    postgres_programs: str | None  # None when the database is the operator's own.
    local_fleet_price: str | None  # None when the local fleet is off.
    log_limit_bytes: int | None
    inherits_jobs: bool  # A killed supervisor's jobs may be running; a failed start spares them.

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def save(self, home: Home) -> None:
        disk.write_private(home.run / "plan.json", json.dumps(asdict(self)))

    @classmethod
    def load(cls, home: Home) -> "Plan":
        return cls(**json.loads((home.run / "plan.json").read_bytes()))


@dataclass
class PartState:
    process: Process | None = None
    restarts: int = 0


@dataclass
class State:
    supervisor: Process
    ready: bool = False
    parts: dict[str, PartState] = field(default_factory=dict)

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
        parts = {
            name: PartState(part["process"] and Process(**part["process"]), part["restarts"])
            for name, part in stored["parts"].items()
        }
        return cls(Process(**stored["supervisor"]), stored["ready"], parts)

    @staticmethod
    def erase(home: Home) -> None:
        (home.run / "state.json").unlink(missing_ok=True)
