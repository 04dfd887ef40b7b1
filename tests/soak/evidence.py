"""What each witness of a round has to say, as plain data."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Order:
    """A run that Skerry acknowledged. With no `exit_code`, it goes on until it is stopped."""

    name: str
    exit_code: int | None
    retries: bool = False
    id: str = ""
    followed: list | None = None  # The first attempt's log chunks, as they came through the faults.


class Request(NamedTuple):
    time: float
    failure: str


@dataclass
class Start:
    """What one start of a job wrote down by itself."""

    attempt_id: str
    run: str = ""
    host: str = ""
    alive: list[float] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)
    clashes: list[str] = field(default_factory=list)
    exit_code: int | None = None
    output: bytes = b""


@dataclass
class Told:
    """What Skerry says of an attempt."""

    run: str
    host: str
    attempt: object
    chunks: list
    is_first: bool = True  # It is the first of node 0.
    last_event_time: float = 0  # By the server's clock, which no fault sets.


class Span(NamedTuple):
    """A row of the ledger. One with no run is an instance's."""

    id: str
    instance_id: str
    run_id: str | None
    start_micros: int
    end_micros: int | None
    rate_nanos: int
    share_ppb: int


class Footprint(NamedTuple):
    descriptors: int
    megabytes: float
    pid: int = 0


@dataclass
class Evidence:
    # From the users.
    orders: list[Order]
    requests: list[Request]
    # From the faults: the hosts whose jobs, from when, or whose output had a right to suffer.
    struck_hosts: dict[str, float]
    full_hosts: set[str]
    requests_at_risk_from: float
    # The parts and hosts whose process a fault ended.
    killed: set[str]
    # From the hosts and the provider.
    starts: list[Start]
    leftovers: list[str]
    machines: list[str]
    sightings: dict[str, tuple[float, float]]
    most_machines: int
    # From Skerry.
    runs: list
    attempts: list[Told]
    spans: list[Span]
    audit: list[str]
    errors: list[str]
    # From the kernel, at the first rest of each part's latest process and now.
    footprints_before: dict[str, Footprint]
    footprints: dict[str, Footprint]
