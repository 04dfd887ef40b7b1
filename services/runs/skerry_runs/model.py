"""Runs, jobs and attempts, and their lifecycles."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum, auto
from typing import Final

from skerry_chassis.lifecycle import Lifecycle

# The deadline of an attempt that no `max_cost` will end.
NEVER: Final = datetime(2200, 1, 1, tzinfo=UTC)


class Status(StrEnum):
    QUEUED = auto()
    PROVISIONING = auto()
    RUNNING = auto()
    WAITING = auto()  # Never an attempt's.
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
    SCALED_DOWN = auto()
    OUTDATED = auto()
    UNHEALTHY = auto()
    RUN_ENDED = auto()
    NO_CAPACITY = auto()
    IDLE_GPU = auto()
    MAX_COST = auto()
    BUDGET = auto()


class Rollout(StrEnum):
    ROLLING = auto()
    COMPLETE = auto()
    STALLED = auto()


class LogState(StrEnum):
    KEPT = auto()
    EXPIRED = auto()  # Its chunks are being removed.
    REMOVED = auto()


class Queue(StrEnum):
    """Work queues, one for each thing that may be slow, so that none delays another."""

    # Keyed by attempt.
    CAPACITY = auto()
    DISPATCH = auto()
    TRANSFER = auto()
    # Keyed by run.
    STEER = auto()
    ROUTE = auto()
    # With one key.
    BUDGETS = auto()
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
# A job goes where its latest attempt goes, and may then get another.
JOB: Final = Lifecycle(
    "job",
    {
        **ATTEMPT.next,
        **dict.fromkeys(FINISHED, frozenset({Status.QUEUED, Status.WAITING})),
        Status.WAITING: {Status.QUEUED, *FINISHED},
    },
)
_UNDER_WAY: Final = frozenset({Status.QUEUED, Status.PROVISIONING, Status.RUNNING, Status.WAITING})
RUN: Final = Lifecycle(
    "run",
    {
        **dict.fromkeys(_UNDER_WAY, frozenset(Status)),
        Status.STOPPING: FINISHED,
        **dict.fromkeys(FINISHED, frozenset()),
    },
)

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
    # A run of one job that is tried once just goes where its attempt goes. Any other is steered.
    steered: bool = False
    # How a steered run will have ended once its attempts have, and whether they are killed.
    outcome: Status | None = None
    abort: bool = False
    next_start_time: datetime | None = None
    # The `traceparent` of the ApplyRun that is being followed, if one is.
    trace: str = ""


@dataclass(frozen=True)
class Job:
    id: str
    run_id: str
    revision: int
    replica: int = 0
    node: int = 0
    status: Status = Status.QUEUED
    attempt_number: int = 1  # Its latest.
    # A replica that is not wanted keeps its number free for a later one.
    wanted: bool = True
    failures: int = 0  # In a row.
    restart_time: datetime | None = None
    spent_nanos: int = 0  # By its attempts before the latest.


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
    revision: int = 1
    # Why and since when Skerry wants it gone. A replica finishes its requests before it is stopped.
    stop_reason: Reason | None = None
    leave_time: datetime | None = None
    # For a replica. What its host has said:
    port: int = 0
    probe_version: int = 0
    packed_probes: bytes = b""
    healthy: bool = False
    first_healthy_time: datetime | None = None
    # What the gateway has said:
    routed: bool = False
    drained: bool = False
    # For a node: whether all is in place for its commands, and whether they may begin.
    at_gate: bool = False
    released: bool = False
    shunned_offer: str = ""
    log_state: LogState = LogState.KEPT
    # These are its revision's: who applied that, and the prefix and the name of its model.
    by_admin: bool = False
    model: str = ""
    # When its run will have cost its `max_cost`, and what its runner has been told of that.
    deadline: datetime | None = None
    told_deadline: datetime | None = None
    # Whether a budget keeps it queued, and when one last ceased to.
    awaits_money: bool = False
    funded_time: datetime | None = None
    # When it is killed, if the budget that has stopped it is still spent.
    abort_time: datetime | None = None

    @property
    def is_active(self) -> bool:
        return self.status not in FINISHED

    @property
    def lacks_room(self) -> bool:
        """Whether fleets has said that it must wait for capacity."""
        return self.status is Status.QUEUED and bool(self.message) and not self.awaits_money

    @property
    def takes_requests(self) -> bool:
        return self.healthy and self.status is Status.RUNNING and self.leave_time is None

    @property
    def is_ready(self) -> bool:
        return self.takes_requests and self.routed


@dataclass(frozen=True)
class Service:
    run_id: str
    desired: int = 0
    scale_time: datetime | None = None
    # How many replicas the load calls for, and from its spec what is needed to work that out.
    demand: int = 0
    scaling_metric: int = 0
    scaling_target: float = 0
    latest_revision: int = 1
    fallback_revision: int | None = None  # The last that worked.
    rollout: Rollout = Rollout.ROLLING
    # The most of its revision's replicas that have been ready, and since when one more is awaited.
    best_count: int = 0
    awaited_since: datetime | None = None
    proven_time: datetime | None = None  # When its revision first had all its replicas ready.
    rollback_cause: str = ""
    has_served: bool = False
    ready_count: int = 0
    updated_count: int = 0
    has_model: bool = False
    route_version: int = 0
    route_digest: bytes = b""
    route_problem: str = ""
    # Of the rules that it should have, and of those that Envoy was last known to go by.
    rules_digest: bytes = b""
    live_digest: bytes = b""

    @property
    def is_in_force(self) -> bool:
        return self.rules_digest == self.live_digest != b""


@dataclass(frozen=True)
class Tally:
    """How a steered task's present execution has gone. In a round, each node has an attempt."""

    run_id: str
    rounds: int = 0
    errors: int = 0
    # The failures since a round last ran steadily, and when the first of them was.
    streak: int = 0
    streak_time: datetime | None = None
    shunned_offer: str = ""


@dataclass(frozen=True)
class Revision:
    run_id: str
    revision: int
    create_time: datetime
    user_name: str
    by_admin: bool
    changed_keys: str = ""  # With spaces between them.
    failure: str = ""


@dataclass(frozen=True)
class Event:
    time: datetime
    project: str
    run_id: str | None  # A budget's has none.
    run_name: str
    attempt_id: str | None
    status: Status | None
    message: str
    user_name: str


@dataclass(frozen=True)
class Task:
    """An attempt with its job and its run, and the events that are yet to be stored."""

    run: Run
    job: Job
    attempt: Attempt
    events: tuple[Event, ...] = ()

    @property
    def label(self) -> str:
        if self.attempt.packed_probes:
            return f"Replica {self.job.replica}"
        return f"Attempt {self.attempt.number}, node {self.job.node}"
