"""Fleets, instances and allocations, and their lifecycles."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum, auto
from typing import Final

from skerry_chassis.lifecycle import Lifecycle


@dataclass(frozen=True)
class Size:
    cpu_milli: int = 0
    memory_bytes: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(self.cpu_milli + other.cpu_milli, self.memory_bytes + other.memory_bytes)

    def __sub__(self, other: "Size") -> "Size":
        return Size(self.cpu_milli - other.cpu_milli, self.memory_bytes - other.memory_bytes)

    def within(self, room: "Size") -> bool:
        return self.cpu_milli <= room.cpu_milli and self.memory_bytes <= room.memory_bytes


@dataclass(frozen=True)
class Fleet:
    id: str
    project: str
    name: str
    user_name: str
    create_time: datetime
    delete_time: datetime | None = None


class InstancePhase(StrEnum):
    ENROLLING = auto()
    READY = auto()  # The API calls this idle or busy.
    UNREACHABLE = auto()
    DRAINING = auto()
    TERMINATING = auto()  # The gateway collects what is left in its journal.
    TERMINATED = auto()


INSTANCE: Final = Lifecycle(
    "instance",
    {
        InstancePhase.ENROLLING: {
            InstancePhase.READY,
            InstancePhase.UNREACHABLE,
            InstancePhase.DRAINING,
        },
        InstancePhase.READY: {InstancePhase.UNREACHABLE, InstancePhase.DRAINING},
        InstancePhase.UNREACHABLE: {InstancePhase.READY, InstancePhase.DRAINING},
        InstancePhase.DRAINING: {InstancePhase.TERMINATING, InstancePhase.READY},
        InstancePhase.TERMINATING: {InstancePhase.TERMINATED, InstancePhase.ENROLLING},
        InstancePhase.TERMINATED: set(),
    },
)
LEAVING: Final = (InstancePhase.DRAINING, InstancePhase.TERMINATING, InstancePhase.TERMINATED)
# Leaving has no deadline: capacity is free only when the host confirms that its jobs have ended.
ENROLLING_DEADLINE: Final = timedelta(seconds=60)


@dataclass(frozen=True)
class Instance:
    id: str
    fleet_id: str
    name: str
    phase: InstancePhase
    since: datetime
    rate_nanos: int
    # The open span, which covers the instance at its present rate.
    span_id: str
    span_start: datetime
    message: str = ""
    hostname: str = ""
    cpu_arch: int = 0
    cpu_milli: int = 0
    memory_bytes: int = 0

    @property
    def size(self) -> Size:
        return Size(self.cpu_milli, self.memory_bytes)

    def advance(self, to: InstancePhase, now: datetime, message: str = "") -> "Instance":
        since = self.since if to is self.phase else now
        return replace(self, phase=INSTANCE.step(self.phase, to), since=since, message=message)


@dataclass(frozen=True)
class Host:
    """An instance, with its fleet and what is held on it."""

    fleet: Fleet
    instance: Instance
    held: Size
    job_count: int


class AllocationPhase(StrEnum):
    WAITING = auto()
    HELD = auto()
    RELEASED = auto()


# Neither phase has a deadline: a request waits until it is withdrawn, and capacity is free only
# when the host confirms the stop.
ALLOCATION: Final = Lifecycle(
    "allocation",
    {
        AllocationPhase.WAITING: {AllocationPhase.HELD, AllocationPhase.RELEASED},
        AllocationPhase.HELD: {AllocationPhase.RELEASED},
        AllocationPhase.RELEASED: set(),
    },
)


@dataclass(frozen=True)
class Allocation:
    """With the defaults and phase RELEASED, this is a tombstone."""

    id: str
    phase: AllocationPhase
    create_time: datetime
    project: str = ""
    user_name: str = ""
    run_id: str | None = None
    run_name: str = ""
    cpu_arch: int = 0
    cpu_milli: int = 0
    memory_bytes: int = 0
    waiting_reason: str = ""
    # These are fixed when it comes to be held.
    instance_id: str | None = None
    fleet: str = ""
    rate_nanos: int = 0
    share_ppb: int = 0
    start_time: datetime | None = None
    end_time: datetime | None = None
    span_version: int = 0

    @property
    def size(self) -> Size:
        return Size(self.cpu_milli, self.memory_bytes)

    def advance(self, to: AllocationPhase) -> "Allocation":
        return replace(self, phase=ALLOCATION.step(self.phase, to), waiting_reason="")
