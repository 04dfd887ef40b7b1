"""Runs, jobs and attempts, and their lifecycles."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum, auto
from typing import Final

from skerry_chassis.lifecycle import Lifecycle


class Status(StrEnum):
    QUEUED = auto()
    PROVISIONING = auto()
    RUNNING = auto()
    STOPPING = auto()
    DONE = auto()
    FAILED = auto()
    STOPPED = auto()


class Reason(StrEnum):
    COMPLETED = auto()
    ERROR = auto()
    START_FAILED = auto()
    INTERRUPTED = auto()
    STOPPED_BY_USER = auto()
    ABORTED = auto()
    MAX_DURATION = auto()
    PULL_FAILED = auto()
    OUT_OF_MEMORY = auto()
    INACTIVE = auto()


class Queue(StrEnum):
    """Work queues, one for each thing that may be slow, so that none delays another."""

    # Keyed by attempt.
    CAPACITY = auto()
    DISPATCH = auto()
    TRANSFER = auto()
    # Keyed by upload.
    COLLECT = auto()


FINISHED: Final = frozenset({Status.DONE, Status.FAILED, Status.STOPPED})

ATTEMPT: Final = Lifecycle(
    "attempt",
    {
        # Even a queued attempt passes through STOPPING: fleets may just have placed it.
        Status.QUEUED: {Status.PROVISIONING, Status.STOPPING},
        Status.PROVISIONING: {
            Status.QUEUED,  # The machine that it waited for is not coming, or went to another.
            Status.RUNNING,
            Status.STOPPING,
            Status.FAILED,
            Status.STOPPED,
        },
        Status.RUNNING: {Status.STOPPING, *FINISHED},
        # The commands may end by themselves before the stop reaches them.
        Status.STOPPING: FINISHED,
        **dict.fromkeys(FINISHED, frozenset()),
    },
)
# A task has one job, which is tried once, so both go where their attempt goes.
JOB: Final = Lifecycle("job", ATTEMPT.next)
RUN: Final = Lifecycle("run", ATTEMPT.next)

# When a host has taken a command and not reported its result by the deadline, it gets the command
# again. Nothing ends on a timer, since only the host knows whether processes are left.
HOST_DEADLINES: Final[Mapping[Status, timedelta]] = {
    Status.PROVISIONING: timedelta(seconds=15),
    Status.STOPPING: timedelta(seconds=30),
}


@dataclass(frozen=True)
class Run:
    id: str
    project: str
    name: str
    user_name: str
    type: int
    revision: int
    create_time: datetime
    status: Status = Status.QUEUED
    message: str = ""
    finish_time: datetime | None = None
    by_admin: bool = False


@dataclass(frozen=True)
class Job:
    id: str
    run_id: str
    revision: int
    replica: int = 0
    node: int = 0
    status: Status = Status.QUEUED


@dataclass(frozen=True)
class Attempt:
    """Its ID is also its allocation's."""

    id: str
    job_id: str
    run_id: str
    number: int
    create_time: datetime
    status: Status = Status.QUEUED
    message: str = ""
    abort: bool = False
    fleet: str = ""
    instance: str = ""
    instance_id: str | None = None
    start_time: datetime | None = None
    process_start_time: datetime | None = None
    end_time: datetime | None = None
    reason: Reason | None = None
    exit_code: int | None = None
    log_size: int = 0  # Known once it has ended.
    failure: str = ""  # Why it cannot start, while its host has yet to confirm that it has not.
    packed_grant: bytes = b""
    working_dir: str = ""


@dataclass(frozen=True)
class Event:
    time: datetime
    project: str
    run_id: str
    run_name: str
    attempt_id: str
    status: Status
    message: str
    user_name: str


@dataclass(frozen=True)
class Task:
    """A run with its one job and that job's attempt, and the events that are yet to be stored."""

    run: Run
    job: Job
    attempt: Attempt
    events: tuple[Event, ...] = ()
