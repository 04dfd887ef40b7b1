"""What others need to know in order to join or to sample a running job."""

from __future__ import annotations

from typing import NamedTuple, TypedDict

from skerry_agent.protocol import Watch


class JobContext(NamedTuple):
    # The whole environment. In a container it has HOME, as the job's user has it.
    env: dict[str, str]
    # As the job sees it.
    working_dir: str
    # A path or a name. Empty in a container whose image has no shell.
    shell: str
    # A plain job's processes are its descendants.
    runner_pid: int
    # Empty for a plain process.
    container_id: str
    host_network: bool
    docker_socket: str


class Subject(TypedDict):
    """What the shim needs in order to sample a running job."""

    # The job is this process and all below it. 0 if the agent cannot see it.
    pid: int
    # Whether that is the runner, whose own use is not the job's.
    is_runner: bool
    gpus: list[str]
    # Its port is the one on the host's loopback.
    watch: Watch | None
