"""A shell or command inside a job's container, through the engine."""

from __future__ import annotations

import contextlib
import signal
import socket
import struct
import time
from collections.abc import Iterable, Iterator
from typing import Any

from skerry_agent import processes
from skerry_agent.docker import DockerError, Engine
from skerry_agent.job_context import JobContext
from skerry_agent.sessions import frames, places
from skerry_agent.sessions.channel import Refused
from skerry_agent.sessions.command import Command
from skerry_agent.sessions.relay import Peer

_STREAM_HEADER = struct.Struct(">B3xI")
_STDERR_STREAM = 2
_PATIENCE_SECONDS = 10.0
_UNKNOWN_EXIT_CODE = 255
# The engine sizes a terminal only once it runs, so the command waits for an end-of-file, which
# a terminal does not echo.
_AWAIT_SIZE = 'read -r _; exec "$@"'
_END_OF_FILE = b"\x04"
# The engine always watches a terminal for some keys, by default Ctrl-P, which shells need.
_DETACH_KEYS = "ctrl-^,ctrl-_,ctrl-],ctrl-@,ctrl-_,ctrl-],ctrl-@,q"


class _Exec:
    def __init__(self, job: JobContext, arguments: list[str], **settings: object) -> None:
        self._engine = Engine(job.docker_socket)
        streams = {"AttachStdin": True, "AttachStdout": True, "AttachStderr": True}
        body = {"Cmd": arguments, "WorkingDir": "/", **streams, **settings}
        created = self._engine.json("POST", f"/containers/{job.container_id}/exec", body)
        self._path = f"/exec/{created['Id']}"
        self.stream = self._engine.hijack(f"{self._path}/start", {"Tty": body.get("Tty", False)})

    def settled(self, *, ended: bool) -> dict[str, Any]:
        """Its state once it has started, or ended. The engine's record lags behind the stream."""
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.002
        while True:
            state: dict[str, Any] = self._engine.json("GET", f"{self._path}/json")
            has_started = not ended and state["Pid"]
            if has_started or state["ExitCode"] is not None or time.monotonic() > deadline:
                return state
            time.sleep(pause := min(pause * 2, 0.1))

    def resize(self, columns: int, rows: int) -> None:
        # It may have ended.
        with contextlib.suppress(DockerError):
            self._engine.json("POST", f"{self._path}/resize?w={columns}&h={rows}")


class ContainerProcess(Peer):
    def __init__(self, command: Command, job: JobContext) -> None:
        self._job = job
        self._has_terminal = command.size is not None
        self._undecoded = bytearray()
        wrapper = [job.shell, "-c", _AWAIT_SIZE, job.shell] if self._has_terminal else []
        self._exec = _Exec(
            job,
            wrapper + command.arguments,
            Env=[f"{name}={value}" for name, value in command.env.items()],
            WorkingDir=job.working_dir,
            Tty=self._has_terminal,
            DetachKeys=_DETACH_KEYS,
        )
        descriptor = self._exec.stream.fileno()
        super().__init__(descriptor, {descriptor: frames.DATA})
        if command.size is not None:
            self._exec.settled(ended=False)
            self.resize(*command.size)
            with contextlib.suppress(OSError):
                self._exec.stream.sendall(_END_OF_FILE)

    def read(self, outlet: int) -> Iterable[tuple[int, bytes]]:
        pieces = super().read(outlet)
        if self._has_terminal:
            return pieces
        for _, data in pieces:
            self._undecoded += data
        decoded = []
        while len(self._undecoded) >= _STREAM_HEADER.size:
            stream, length = _STREAM_HEADER.unpack_from(self._undecoded)
            data = bytes(self._undecoded[_STREAM_HEADER.size : _STREAM_HEADER.size + length])
            if data:
                decoded.append((frames.STDERR if stream == _STDERR_STREAM else frames.DATA, data))
            del self._undecoded[: _STREAM_HEADER.size + length]
            if len(data) < length:
                self._undecoded += _STREAM_HEADER.pack(stream, length - len(data))
                break
        return decoded

    def end_input(self) -> None:
        # With a terminal, the engine would end the output too.
        if not self._has_terminal:
            with contextlib.suppress(OSError):
                self._exec.stream.shutdown(socket.SHUT_WR)

    def resize(self, columns: int, rows: int) -> None:
        if self._has_terminal:
            self._exec.resize(columns, rows)

    def send_signal(self, number: signal.Signals) -> None:
        self._kill([number], self._groups()[-1:])

    def hang_up(self) -> None:
        # The engine leaves an exec running when its client goes.
        groups = self._groups()
        self._exec.stream.close()
        self._kill([signal.SIGHUP, signal.SIGCONT], groups)

    def exit_code(self) -> int:
        with contextlib.suppress(DockerError):
            if (code := self._exec.settled(ended=True)["ExitCode"]) is not None:
                return int(code)
        return _UNKNOWN_EXIT_CODE

    def _groups(self) -> list[int]:
        """Its own process group and then the terminal's foreground, by the container's numbers."""
        try:
            state = self._exec.settled(ended=False)
        except DockerError:
            return []
        if not state["Running"]:
            return []
        fields = processes.read_proc(state["Pid"], "stat").rpartition(b")")[2].split()
        leaders = dict.fromkeys([state["Pid"], *(int(pid) for pid in fields[5:6])])
        groups = (_group_inside(pid) for pid in leaders if pid > 0)
        # `kill -1` would mean every process.
        return [group for group in groups if group > 1]

    def _kill(self, numbers: list[signal.Signals], groups: list[int]) -> None:
        """From inside, since the agent's user may have no right to signal the job's."""
        script = "; ".join(f"kill -{n.value} -{group}" for n in numbers for group in groups)
        if not script:
            return
        with contextlib.suppress(DockerError, OSError):
            stream = _Exec(self._job, [self._job.shell, "-c", script]).stream
            with stream:
                stream.settimeout(_PATIENCE_SECONDS)
                while stream.recv(4096):
                    pass


def _group_inside(group: int) -> int:
    numbers = places.status_of(group).get("NSpgid")
    if numbers is None:
        # The first command of a pipeline has ended, and the others carry its number on.
        statuses = (places.status_of(process.pid) for process in processes.scan())
        candidates = (status.get("NSpgid", []) for status in statuses)
        numbers = next((each for each in candidates if each[:1] == [str(group)]), ["0"])
    return int(numbers[-1])


def first_pid(job: JobContext) -> int:
    state = Engine(job.docker_socket).json("GET", f"/containers/{job.container_id}/json")["State"]
    if not state["Running"]:
        raise Refused("The job's container has ended. Look at the run's status.")
    return int(state["Pid"])


@contextlib.contextmanager
def witness(job: JobContext) -> Iterator[int]:
    """The pid of a process with a shell's rights. An entrypoint may change the first process's."""
    if not job.shell:
        yield first_pid(job)
        return
    shell = _Exec(job, [job.shell, "-c", "echo; read -r _"])
    with shell.stream:
        shell.stream.settimeout(_PATIENCE_SECONDS)
        # Until it speaks, it may still be the runtime, with all of root's rights.
        shell.stream.recv(4096)
        state = shell.settled(ended=False)
        if not state["Running"] or not state["Pid"]:
            raise Refused(f"Could not run {job.shell} in the container. Check that it is there.")
        yield state["Pid"]
