"""An `ssh` that holds a run's ports forwarded, and is started again when it is cut off."""

import errno
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import click

from skerry.errors import SkerryError, UnavailableError
from skerry.runs.v1.runs_pb2 import Run, RunStatus
from skerry.runs.v1.spec_pb2 import Port
from skerry_cli import output
from skerry_cli.door.credentials import front_door_address
from skerry_cli.door.openssh import Destination

if TYPE_CHECKING:
    from skerry import Client

LOCAL_HOST = "127.0.0.1"
# The gateway answers it with one line once the job is entered. It ends with its input, so ssh
# cannot outlive this process.
ATTACH_SUBSYSTEM = "skerry-attach"
FIRST_DELAY_SECONDS = 0.25
LONGEST_DELAY_SECONDS = 5
QUIET_FAILURES = 3
_STARTING = (RunStatus.RUN_STATUS_QUEUED, RunStatus.RUN_STATUS_PROVISIONING)
_LASTING_FAILURES = (
    "Permission denied",
    "was withdrawn",
    "Host key verification failed",
    "cannot listen to port",
)


@dataclass(frozen=True)
class Forward:
    local_port: int
    job_port: int

    def __str__(self) -> str:
        return f"Forwarding {LOCAL_HOST}:{self.local_port} to the job's port {self.job_port}"


def choose_forwards(ports: Iterable[Port]) -> list[Forward]:
    # Those that are named go first, so that no free choice takes one of them.
    named_first = sorted(ports, key=lambda port: not port.local_port)
    with ExitStack() as held:
        return [
            Forward(_bind(held.enter_context(socket.socket()), port), port.container_port)
            for port in named_first
        ]


def _bind(probe: socket.socket, port: Port) -> int:
    if sys.platform != "win32":  # As ssh does.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        probe.bind((LOCAL_HOST, port.local_port))
        probe.listen()
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        cause = "is already in use" if in_use else f"cannot be used ({error.strerror})"
        raise click.ClickException(
            f"Local port {port.local_port} {cause}. "
            f'Free it, or write "*:{port.container_port}" in `ports` to take any free one.'
        ) from None
    return int(probe.getsockname()[1])


class Tunnel:
    def __init__(
        self, client: "Client", run: Run, destination: Destination, forwards: list[Forward]
    ) -> None:
        self.destination = destination
        self._client = client
        self._run = run
        self._forwards = forwards
        self._closed = threading.Event()
        self._starting = threading.Lock()
        self._ssh: subprocess.Popen[bytes] | None = None

    def hold(self, on_connected: Callable[[bool], None]) -> None:
        """Return when the run ends or `close` is called. `on_connected` is told if it is news."""
        failures, connections, warned = 0, 0, False

        def connected() -> None:
            nonlocal failures, connections, warned
            on_connected(connections == 0)
            if connections and warned:
                output.note(f"Reconnected to {self._run.name}.")
            failures, connections, warned = 0, connections + 1, False

        while not self._closed.is_set() and self._await_running():
            complaint = self._connect(connected)
            if any(each in complaint for each in _LASTING_FAILURES):
                raise click.ClickException(complaint)
            if failures == QUIET_FAILURES and not self._closed.is_set():
                output.warn(f"Cannot reach {self._run.name}; trying again. {complaint}")
                warned = True
            failures += 1
            self._closed.wait(min(FIRST_DELAY_SECONDS * failures, LONGEST_DELAY_SECONDS))

    def close(self) -> None:
        with self._starting:
            self._closed.set()
            if self._ssh:
                self._ssh.terminate()
                self._ssh.wait()

    def _await_running(self) -> bool:
        """Return False if the run ends instead. A restarted server may have moved."""
        try:
            with closing(self._client.watch_run(self._run.id)) as changes:
                run = next(each for each in changes if each.status not in _STARTING)
            if run.status != RunStatus.RUN_STATUS_RUNNING:
                return False
            host, port = front_door_address(self._client, self._client.get_ssh_access().address)
        except UnavailableError:
            return True  # The front door may be up without the API.
        except SkerryError:
            if self._closed.is_set():
                return False
            raise
        self.destination = replace(self.destination, host=host, port=port)
        return True

    def _connect(self, on_connected: Callable[[], None]) -> str:
        """Run ssh to its end, and return what it said."""
        flags = ["-T", "-s", "-oBatchMode=yes", "-oExitOnForwardFailure=yes"]
        flags += [f"-L{LOCAL_HOST}:{f.local_port}:localhost:{f.job_port}" for f in self._forwards]
        with tempfile.TemporaryFile() as errors:
            with self._starting:
                if self._closed.is_set():
                    return ""
                self._ssh = ssh = subprocess.Popen(
                    [*self.destination.command(*flags), ATTACH_SUBSYSTEM],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,  # Ctrl-C is for this process alone.
                )
            with ssh:
                try:
                    assert ssh.stdout
                    if ssh.stdout.readline():
                        on_connected()
                    ssh.wait()
                finally:
                    ssh.terminate()
            errors.seek(0)
            said = errors.read(4096).decode(errors="replace").splitlines()
        return "\n".join(line.removeprefix("skerry: ") for line in said)
