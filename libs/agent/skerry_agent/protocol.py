"""The messages that the gateway and the shim exchange; docs/agent.md gives their meaning.

Times are microseconds since the epoch on the control plane's clock.
"""

from __future__ import annotations

from typing import Final, Literal, TypedDict

VERSION: Final = 1

BUNDLE_NAME: Final = "agent.pyz"
SOCKET_NAME: Final = "shim.sock"
PID_NAME: Final = "shim.pid"
# On a spot machine, beside the agent's folder: its `cloud`, and its metadata service's `address`.
NOTICE_NAME: Final = "spot-notice.json"
# In `attempts/ID`, while the attempt is running.
SESSION_SOCKET_NAME: Final = "session.sock"

HOST_PATH: Final = "/v1/host"
COMMANDS_PATH: Final = "/v1/commands"
EVENTS_PATH: Final = "/v1/events"
LOGS_PATH: Final = "/v1/logs"
SAMPLES_PATH: Final = "/v1/samples"
FORGET_PATH: Final = "/v1/forget"
# With the query `digest=HEX&size=N&offset=N`, and the piece as the body.
UPLOADS_PATH: Final = "/v1/uploads"

MAX_BODY_BYTES: Final = 32 * 1024 * 1024
MAX_COMMANDS: Final = 200
MAX_STATES_PER_LINE: Final = 500
# The most attempts that one log request or one forget request may name.
MAX_ATTEMPTS_PER_REQUEST: Final = 10_000
# A larger `max_bytes` is accepted and counts as this.
MAX_LOG_REPLY_BYTES: Final = 4 * 1024 * 1024
MAX_UPLOAD_PIECE_BYTES: Final = 1024 * 1024
MAX_INPUTS: Final = 500
# Files, folders and links in one upload.
MAX_UPLOAD_ENTRIES: Final = 200_000
DEFAULT_UNPACK_LIMIT_BYTES: Final = 256 * 1024 * 1024

MAX_SCRAPE_BYTES: Final = 1024 * 1024
# Of all the scrapes in one reply, as they are sent.
MAX_SCRAPES_BYTES: Final = 2 * 1024 * 1024
# The progress of an attempt that waits for its release.
AT_GATE: Final = "Waiting for the other nodes."

IfExists = Literal["replace", "error", "skip"]
Phase = Literal["starting", "running", "exited"]
Cause = Literal[
    "exited",
    "stopped",
    "aborted",
    "max_duration",
    "interrupted",
    "start_failed",
    "pull_failed",
    "out_of_memory",
    "inactive",
    "idle_gpu",
    "max_cost",
]


class Gpu(TypedDict):
    # An NVIDIA UUID (`GPU-...`), or an AMD card's PCI address.
    id: str
    vendor: Literal["nvidia", "amd"]
    name: str
    memory_gb: float | None
    compute_capability: str
    problem: str


class Host(TypedDict):
    protocol: int
    host_id: str
    boot_id: str
    hostname: str
    arch: Literal["x86", "arm"]
    cpus: int
    memory_bytes: int
    disk_bytes: int
    gpus: list[Gpu]
    gpu_problem: str
    # Empty if the host can run containers.
    docker_problem: str
    pythons: list[str]
    nvcc: bool
    addresses: list[str]
    # Whether its cloud has said that it is taking it back.
    has_notice: bool


class Input(TypedDict):
    """An upload to unpack or, where `upload` is empty, a repository to clone."""

    path: str
    if_exists: IfExists
    upload: str
    url: str
    branch: str
    hash: str


class Labels(TypedDict):
    project: str
    run_name: str
    replica: int
    node: int


class Volume(TypedDict):
    instance_path: str
    path: str


class Container(TypedDict):
    """Empty and 0 mean the image's or the engine's default."""

    image: str
    registry_username: str
    registry_password: str
    # These two count only where the script is empty.
    entrypoint: list[str]
    args: list[str]
    user: str
    privileged: bool
    shm_bytes: int
    cpu_milli: int
    memory_bytes: int
    host_network: bool
    volumes: list[Volume]


class Check(TypedDict):
    type: Literal["http", "tcp", "exec"]
    url: str
    method: str
    # Each as `Name: value`.
    headers: list[str]
    body: str
    command: str
    timeout_ms: int
    interval_ms: int
    # Streaks are counted this far, so that a steady probe causes no news.
    most_passes: int
    most_failures: int
    until_ready: bool


class Serving(TypedDict):
    # 0 means that the host picks one.
    port: int
    checks: list[Check]


class Streak(TypedDict):
    passes: int
    failures: int
    error: str


class Health(TypedDict):
    # On the host's loopback.
    port: int
    # Grows with each change.
    version: int
    streaks: list[Streak]


class Watch(TypedDict):
    # 0 if the job serves no metrics.
    metrics_port: int
    metrics_path: str
    # 0 if no GPU can be too idle.
    idle_percent: int
    idle_ms: int


class GpuSample(TypedDict):
    id: str
    utilization_percent: float | None
    memory_bytes: int | None
    temperature_celsius: float | None
    power_watts: float | None


class Sample(TypedDict):
    attempt_id: str
    labels: Labels | None
    cpus: float | None
    memory_bytes: int | None
    gpus: list[GpuSample]
    # Compressed with zlib, in base64. None if the job serves no metrics.
    scrape: str | None
    scrape_error: str


class SamplesRequest(TypedDict):
    # How often the caller asks.
    interval_ms: int


class _OptionalInStart(TypedDict, total=False):
    inputs: list[Input]
    # For each upload, the most that its files may add up to.
    unpack_limit_bytes: int
    labels: Labels | None
    shell: str
    container: Container | None
    # These two are for plain processes.
    python: str
    nvcc: bool
    gpus: list[str]
    inactivity_ms: int | None
    serving: Serving | None
    watch: Watch | None
    gated: bool
    # How long until it is ended for its run's cost.
    paid_for_us: int | None


class Start(_OptionalInStart):
    attempt_id: str
    script: str
    env: dict[str, str]
    working_dir: str
    max_duration_ms: int | None
    stop_duration_ms: int | None
    log_limit_bytes: int


class Stop(TypedDict):
    attempt_id: str
    abort: bool


class Deadline(TypedDict):
    attempt_id: str
    deadline_us: int


class _OptionalInCommands(TypedDict, total=False):
    # Gated attempts that may begin.
    releases: list[str]
    deadlines: list[Deadline]


class Commands(_OptionalInCommands):
    now_us: int
    starts: list[Start]
    stops: list[Stop]


class CommandsReply(TypedDict):
    errors: dict[str, str]
    # Attempts that were not started, because the host lacks one of their uploads.
    lacking_uploads: list[str]


class UploadReply(TypedDict):
    stored: int


class State(TypedDict):
    attempt_id: str
    phase: Phase
    received_us: int | None
    started_us: int | None
    ended_us: int | None
    exit_code: int | None
    cause: Cause | None
    message: str
    end_estimated: bool
    log_size: int
    log_acked: int
    labels: Labels | None
    # As the job sees it. Empty until it runs.
    working_dir: str
    # What a starting attempt is busy with.
    progress: str
    # Of a replica that runs, once its runner has told this shim.
    health: Health | None
    at_gate: bool


class _OptionalInEvents(TypedDict, total=False):
    # Sent when it has changed.
    host: Host


class Events(_OptionalInEvents):
    attempts: list[State]


class LogRead(TypedDict):
    attempt_id: str
    offset: int


class LogsRequest(TypedDict):
    max_bytes: int
    reads: list[LogRead]


class LogPiece(TypedDict):
    attempt_id: str
    offset: int
    length: int


class ForgetRequest(TypedDict):
    attempt_ids: list[str]


class Refusal(TypedDict):
    """The body of every reply whose status is not 200."""

    error: str
