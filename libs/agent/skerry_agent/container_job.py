"""A job in a container: starting it, following it, and telling how it ended."""

from __future__ import annotations

import contextlib
import math
import os
import socket
from typing import Any

from skerry_agent import container_init, container_remains, output, processes
from skerry_agent.clock import boottime
from skerry_agent.container_config import Blueprint
from skerry_agent.container_stream import Stream
from skerry_agent.docker import UNREACHABLE, DockerError, Engine
from skerry_agent.eviction import FOLDER_LABEL
from skerry_agent.job import LEFTOVER_GRACE_SECONDS, Job
from skerry_agent.job_context import JobContext
from skerry_agent.journal import ContainerRecord, Journal
from skerry_agent.shell import StartFailed

_START_SECONDS = 300.0
# While the job runs, since the runner hears no orders as it waits.
_CALL_SECONDS = 5.0
_POLL_SECONDS = 0.5
# How long to wait for the engine to come back with the exit code of a dead container.
_RETURN_SECONDS = 30.0
# What the engine reports of containers that it killed, or lost track of.
_ENGINE_EXIT_CODES = (137, 143, 255)

_ENGINE_LOST = (
    "Docker on the host stopped, or removed the job's container, while the job was running. "
    "Run it again once Docker is back."
)


def create(engine: Engine, journal: Journal, config: dict[str, Any], may_run: bool = False) -> str:
    """Create the attempt's container, so that it is found again whatever happens."""
    record: ContainerRecord = {
        "socket": engine.socket_path,
        "image_id": config["Image"],
        "is_created": False,
        "may_run": may_run,
        "process": None,
    }
    journal.container.write(record)
    journal.sync()
    labels = {**config.get("Labels", {}), FOLDER_LABEL: str(journal.directory.parents[1])}
    config = {**config, "Labels": labels}
    path = f"/containers/create?name={container_remains.name_of(journal.directory)}"
    try:
        container_id: str = Engine(engine.socket_path, _START_SECONDS).json("POST", path, config)[
            "Id"
        ]
    except DockerError as error:
        journal.container.write({**record, "is_created": error.status != UNREACHABLE})
        raise
    journal.container.write({**record, "is_created": True})
    return container_id


class ContainerJob(Job):
    def __init__(
        self, engine: Engine, blueprint: Blueprint, journal: Journal, log: output.Writer
    ) -> None:
        self._engine = Engine(engine.socket_path, _CALL_SECONDS)
        self._blueprint = blueprint
        self._journal = journal
        self._log = log
        self._stream: Stream | None = None
        self._has_init = True
        # What the first process has said: the first word of each line, and the rest.
        self._heard: dict[str, str] = {}
        self._request: socket.socket | None = None
        self._was_terminated = self._owes_sigterm = False
        self._look_at = math.inf
        self._lost_at: float | None = None
        self._launch(engine)
        super().__init__(blueprint.start["max_duration_ms"], blueprint.start["stop_duration_ms"])
        self._kill_interval = 1.0

    @property
    def context(self) -> JobContext:
        blueprint = self._blueprint
        shell, _, home = self._heard.get("ready", "").partition("\t")
        return JobContext(
            env={**blueprint.image.env, **({"HOME": home} if home else {}), **blueprint.env},
            working_dir=blueprint.working_dir,
            shell=shell or blueprint.start.get("shell", ""),
            runner_pid=os.getpid(),
            container_id=self._id,
            host_network=blueprint.container["host_network"],
            docker_socket=self._engine.socket_path,
        )

    @property
    def next_deadline(self) -> float:
        return min(super().next_deadline, self._look_at)

    def sources(self) -> list[Any]:
        return [self._stream.socket] if self._stream else []

    def read(self) -> None:
        if not self._receive():
            self._look_at = boottime()
        if self.exit_code is None and self._heard.get("exit", "").isdecimal():
            self.exit_code = int(self._heard["exit"])
            self.cause = self.cause or "exited"
        # Only if there are leftovers: a signal takes a process in the container, which is slow.
        if "left" in self._heard and self.cause == "exited" and not self._was_terminated:
            self._terminate()
            self._end("exited", LEFTOVER_GRACE_SECONDS)

    def note_exits(self, exit_codes: dict[int, int], has_children: bool) -> None:
        """The container's processes are the engine's children."""

    def meet_deadlines(self) -> None:
        if boottime() >= self._look_at:
            self._look()
            self._look_at = boottime() + _POLL_SECONDS
        if not self.is_gone:
            super().meet_deadlines()

    def finish(self) -> None:
        if self._stream is not None:
            self._stream.socket.settimeout(_POLL_SECONDS)
        while self._receive():
            pass
        container_remains.clear(self._journal)

    def _launch(self, engine: Engine) -> None:
        try:
            self._start(engine, self._blueprint.with_init())
        except DockerError as error:
            if f'exec: "{container_init.SHELL}"' not in error.message.replace("\\", ""):
                raise
            container_remains.remove(engine, self._id)
            self._has_init = False
            self._start(engine, self._blueprint.without_init())
        while self._has_init and "ready" not in self._heard:
            if not self._receive():
                raise StartFailed(self._explain_silence())
        pid = engine.json("GET", f"/containers/{self._id}/json")["State"]["Pid"]
        first = processes.look_up(pid)
        # The pid means nothing here if the engine is in another namespace.
        is_ours = self._id.encode() in processes.read_proc(pid, "cgroup")
        self._record: ContainerRecord = {
            "socket": engine.socket_path,
            "image_id": self._blueprint.image.id,
            "is_created": True,
            "may_run": True,
            "process": [pid, first.birth] if first and is_ours else None,
        }
        self._journal.container.write(self._record)
        if self._has_init and self._stream is not None:
            # If this fails the container is ending, which the stream will show.
            with contextlib.suppress(OSError):
                self._stream.socket.sendall(container_init.exports(self._blueprint.env))

    def _start(self, engine: Engine, config: dict[str, Any]) -> None:
        self._detach()
        self._id = create(engine, self._journal, config, may_run=not self._has_init)
        # Before it starts: the engine keeps no log to catch up from.
        self._stream = Stream(engine, self._id, stdin=self._has_init)
        Engine(engine.socket_path, _START_SECONDS).json("POST", f"/containers/{self._id}/start")

    def _explain_silence(self) -> str:
        if "no-shell" in self._heard:
            shell = self._blueprint.start.get("shell")
            return f"The image has no shell {shell!r}. Change `shell`, or the image."
        said = " ".join(f"{word} {rest}" for word, rest in self._heard.items())[:300]
        return (
            f"The image's {container_init.SHELL} did not start{f' ({said!r})' if said else ''}. "
            "Check that the image is built for the host's architecture, and that Docker is running."
        )

    def _receive(self) -> bool:
        on_stderr = self._hear if self._has_init else self._log.append
        if self._stream is not None and not self._stream.read(self._log.append, on_stderr):
            self._detach()
        return self._stream is not None

    def _hear(self, piece: bytes) -> None:
        for line in self._stream.lines(piece) if self._stream else ():
            word, _, rest = line.partition(" ")
            if len(self._heard) < 100:
                self._heard[word] = rest

    def _detach(self) -> None:
        if self._stream is not None:
            self._stream.socket.close()
        self._stream = None

    def _look(self) -> None:
        """The stream has ended at some time, because the container did or the engine."""
        path = f"/containers/{self._id}"
        try:
            if self._stream is None and self._lost_at is None:
                # It takes the engine a moment to note an exit.
                self._engine.json("POST", f"{path}/wait")
            state = self._engine.json("GET", f"{path}/json")["State"]
            if not state["Running"]:
                return self._conclude(state["ExitCode"], state["OOMKilled"])
            self._stream = self._stream or Stream(self._engine, self._id, stdin=False)
            if self._owes_sigterm:
                self._terminate()
        except DockerError as error:
            self._lost_at = self._lost_at or boottime()
            is_told = self.exit_code is not None or self.cause is not None
            may_give_up = is_told or boottime() > self._lost_at + _RETURN_SECONDS
            if error.status == 404 or (may_give_up and container_remains.has_died(self._record)):
                self._conclude(None, was_oom_killed=False)

    def _conclude(self, engine_code: int | None, was_oom_killed: bool) -> None:
        self.is_gone = True
        if self.exit_code is None:
            self.exit_code = engine_code
            is_lost = engine_code is None or (self._lost_at and engine_code in _ENGINE_EXIT_CODES)
            if is_lost and self.cause is None and not was_oom_killed:
                self.exit_code, self.cause, self.message = None, "interrupted", _ENGINE_LOST
        # A job that succeeds has got over the loss of a process.
        lacked_memory = was_oom_killed or "oom" in self._heard
        if lacked_memory and self.exit_code and self.cause in (None, "exited"):
            self.cause = "out_of_memory"
            self.message = _explain_oom(self._blueprint.container["memory_bytes"])

    def _terminate(self) -> None:
        self._was_terminated, self._owes_sigterm = True, False
        try:
            if self._has_init:
                # As root, so that it reaches the processes of every user.
                config = {"Cmd": container_init.TERMINATE, "User": "0", "WorkingDir": "/"}
                made = self._engine.json("POST", f"/containers/{self._id}/exec", config)
                self._ask(f"/exec/{made['Id']}/start", {"Detach": True})
            else:
                self._ask(f"/containers/{self._id}/kill?signal=TERM")
        except DockerError as error:
            if error.status == UNREACHABLE:
                self._owes_sigterm = True
                self._look_at = min(self._look_at, boottime() + _POLL_SECONDS)

    def _kill(self) -> None:
        container_remains.kill_directly(self._record)
        with contextlib.suppress(DockerError):
            self._ask(f"/containers/{self._id}/kill")

    def _ask(self, path: str, body: object = None) -> None:
        """Without awaiting the answer, which may in turn be waiting for the output to be read."""
        earlier, self._request = self._request, self._engine.send("POST", path, body)
        if earlier is not None:
            earlier.close()


def _explain_oom(limit: int) -> str:
    if not limit:
        return (
            "The job was killed because the host ran out of memory. "
            "Use less, or ask for more with `resources.memory`."
        )
    size = f"{limit / 2**30:.4g} GB" if limit >= 2**30 else f"{limit / 2**20:.4g} MB"
    return (
        f"The job was killed for using more than its {size} of memory. "
        "Raise `resources.memory`, or use less."
    )
