"""What a session needs to know in order to join a running job."""

from __future__ import annotations

from typing import NamedTuple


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
