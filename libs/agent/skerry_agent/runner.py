"""The runner: one process per attempt, which claims it, executes its job and journals the rest."""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import select
import signal
import socket
import time
from typing import TYPE_CHECKING, Any

from skerry_agent import clock, link, orphans, output, processes, shell
from skerry_agent.folder import Folder
from skerry_agent.job import Job
from skerry_agent.journal import Ending, Journal, never_started
from skerry_agent.protocol import Cause, Start
from skerry_agent.shimlog import note

if TYPE_CHECKING:
    from skerry_agent.staging import Stager

_HEARTBEAT_SECONDS = 5.0
_STAGER_GRACE_MS = 1000
_READ_BYTES = 65536
_F_GETPIPE_SZ = 1032

_INTERRUPTED = (
    "The job was ended because the agent on its host was stopped. "
    "Run it again once the host is back."
)


class ShimLine:
    """The runner's end of the link. Shims come and go; the newest connection counts."""

    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.connection: socket.socket | None = None
        self._decoder = link.Decoder()

    def accept(self) -> None:
        self._hang_up()
        self.connection, _ = self.listener.accept()

    def receive(self) -> list[list[Any]]:
        data = b""
        if self.connection is not None:
            with contextlib.suppress(ConnectionError):
                data = self.connection.recv(link.RECEIVE_BYTES)
        if not data:
            self._hang_up()
        return self._decoder.feed(data)

    def tell(self, *message: object) -> None:
        link.tell(self.connection, *message)

    def descriptors(self) -> list[int]:
        return [end.fileno() for end in (self.listener, self.connection) if end is not None]

    def close(self) -> None:
        self.listener.close()
        self._hang_up()

    def _hang_up(self) -> None:
        if self.connection is not None:
            self.connection.close()
        self.connection = None
        self._decoder = link.Decoder()


def run(folder: Folder, attempt_id: str, listener: socket.socket) -> None:
    line = ShimLine(listener)
    line.accept()
    messages: list[list[Any]] = []
    while not messages and line.connection is not None:
        messages = line.receive()
    if not messages:
        return  # The shim died before it had said what to run; the start can be repeated.
    (_, start, anchor), *early_orders = messages
    try:
        runner = Runner(Journal(folder.attempts / attempt_id), line, start, anchor)
        runner.claim(folder)
    except OSError as error:
        line.tell(link.REFUSED, error.strerror or str(error))
        return
    runner.record(runner.run_job(early_orders))
    # Closing is quicker than exiting, and tells the shim the same.
    line.close()


class Runner:
    def __init__(
        self, journal: Journal, line: ShimLine, start: Start, anchor: clock.Anchor
    ) -> None:
        self._journal = journal
        self._line = line
        self._start = start
        self._anchor = anchor
        self._log = output.Writer(journal.directory, start["log_limit_bytes"])
        self._watched_size: float = 0
        self._started_us: int | None = None
        self._stager: Stager | None = None
        self._signals = _signal_pipe()
        self._output, self._output_inlet = os.pipe()
        os.set_blocking(self._output, False)
        self._output_is_open = True

    def claim(self, folder: Folder) -> None:
        shell.prepare(self._start, self._journal.directory)
        orphans.mark_this_process(self._journal.directory)
        if self._start.get("inputs"):
            # Only now, so that the runners of other attempts stay small.
            from skerry_agent.staging import Stager

            self._stager = Stager(self._start, self._journal.directory, folder.uploads)
        else:
            self._started_us = clock.now_us(self._anchor)
        self._journal.claim.write({"started_us": self._started_us})
        self._journal.sync()
        self._line.tell(link.CLAIMED)

    def run_job(self, early_orders: list[list[Any]]) -> Ending:
        try:
            if self._stager and (order := self._stage(self._stager, early_orders)):
                message = _INTERRUPTED if order == "interrupted" else ""
                return never_started(order, clock.now_us(self._anchor), message)
            # Kept referenced: a collected Popen would reap the shell, and its exit code with it.
            self._shell = shell.execute(self._start, self._journal.directory, self._output_inlet)
        except shell.StartFailed as failure:
            return never_started("start_failed", clock.now_us(self._anchor), str(failure))
        os.close(self._output_inlet)
        self._line.tell(link.RUNNING)
        job = Job(self._shell.pid, self._start["max_duration_ms"], self._start["stop_duration_ms"])
        self._obey(job, early_orders)
        self._supervise(job)
        ended_us = clock.now_us(self._anchor)
        # One read empties the pipe. Waiting for its end could hang: an outsider may hold it.
        self._copy_output(fcntl.fcntl(self._output, _F_GETPIPE_SZ))
        self._log.sync()
        return {
            "started_us": self._started_us,
            "ended_us": ended_us,
            "exit_code": job.exit_code,
            "cause": job.cause or "exited",
            "message": _INTERRUPTED if job.cause == "interrupted" else "",
            "end_estimated": False,
            "log_size": self._log.size,
        }

    def record(self, ending: Ending) -> None:
        while self._journal.directory.exists():
            try:
                self._journal.ending.write(ending)
                self._journal.sync()
                return
            except OSError as error:
                # A full copy-on-write file system refuses even to overwrite.
                note(f"Cannot yet journal the end of {self._journal.directory.name}: {error}")
                time.sleep(2)

    def _stage(self, stager: Stager, early_orders: list[list[Any]]) -> Cause | None:
        """Put the inputs in place. Return the order that cut this short, if one did."""
        # The listener is the attempt's lock, and must not outlive the runner.
        staging = Job(stager.begin(self._line.descriptors()), None, _STAGER_GRACE_MS)
        self._obey(staging, early_orders)
        self._supervise(staging)
        if staging.order is not None:
            return staging.order
        stager.conclude(staging.exit_code)
        self._started_us = clock.now_us(self._anchor)
        # The claim stands without this; it would only lack the time.
        with contextlib.suppress(OSError):
            self._journal.claim.write({"started_us": self._started_us})
            self._journal.sync()
        return None

    def _supervise(self, job: Job) -> None:
        shell_process = processes.look_up(job.shell_pid)
        next_heartbeat = 0.0
        while not job.is_gone:
            if clock.boottime() >= next_heartbeat:
                self._beat(job.shell_pid, shell_process.birth if shell_process else -1)
                next_heartbeat = clock.boottime() + _HEARTBEAT_SECONDS
            self._handle(job, self._wait(min(next_heartbeat, job.next_deadline)))
            job.meet_deadlines()
            if self._log.stored_end > self._watched_size:
                self._watched_size = math.inf
                self._line.tell(link.GREW, self._log.stored_end)

    def _wait(self, deadline: float) -> list[Any]:
        sources: list[Any] = [self._signals, self._line.listener]
        if self._line.connection is not None:
            sources.append(self._line.connection)
        if self._output_is_open:
            sources.append(self._output)
        return select.select(sources, [], [], max(0.0, deadline - clock.boottime()))[0]

    def _handle(self, job: Job, ready: list[Any]) -> None:
        if self._signals in ready:
            received = set(os.read(self._signals, 4096))
            job.reap()
            if received - {signal.SIGCHLD}:
                job.interrupt()
        if self._output in ready:
            self._copy_output(_READ_BYTES)
        if self._line.connection in ready:
            self._obey(job, self._line.receive())
        elif self._line.listener in ready:
            self._line.accept()
            self._line.tell(link.CLAIMED if self._started_us is None else link.RUNNING)

    def _obey(self, job: Job, orders: list[list[Any]]) -> None:
        for name, *arguments in orders:
            if name == link.WATCH:
                self._watched_size = arguments[0]
            elif name == link.STOP:
                job.stop(abort=arguments[0])
            elif name == link.INTERRUPT:
                job.interrupt()

    def _copy_output(self, limit: int) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._output, limit)
            self._output_is_open = bool(data)
            self._log.append(data)

    def _beat(self, shell_pid: int, shell_birth: int) -> None:
        with contextlib.suppress(OSError):
            self._journal.heartbeat.write(
                {
                    "alive_us": clock.now_us(self._anchor),
                    "shell_pid": shell_pid,
                    "shell_birth": shell_birth,
                }
            )


def _signal_pipe() -> int:
    """A descriptor from which the numbers of received signals can be read."""
    outlet, inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(inlet, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return outlet
