"""The runner: one process per attempt, which claims it, executes its job and journals the rest."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import socket
import time
from typing import TYPE_CHECKING, Any

from skerry_agent import (
    children,
    clock,
    container_remains,
    link,
    orphans,
    output,
    process_job,
    processes,
    protocol,
    shell,
)
from skerry_agent.container_job import ContainerJob
from skerry_agent.folder import Folder
from skerry_agent.gate import Gate
from skerry_agent.job import Job
from skerry_agent.job_context import JobContext, Subject
from skerry_agent.journal import Ending, Journal, never_started
from skerry_agent.preparation import Preparation
from skerry_agent.protocol import Cause, Start
from skerry_agent.session_socket import SessionSocket
from skerry_agent.shell import StartFailed
from skerry_agent.shim_line import ShimLine
from skerry_agent.shimlog import note

if TYPE_CHECKING:
    from skerry_agent.replica import Replica
    from skerry_agent.staging import Stager

_HEARTBEAT_SECONDS = 5.0

_MESSAGES: dict[Cause | None, str] = {
    "interrupted": (
        "The job was ended because the agent on its host was stopped. "
        "Run it again once the host is back."
    ),
    "inactive": (
        "The job was ended because nobody was connected to it for its `inactivity_duration`. "
        "Apply it again, or raise that."
    ),
}
_RECLAIMED = (
    "The job was ended because its spot machine's provider is taking that back. "
    "With `retry`, it goes on elsewhere."
)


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
        runner = Runner(Journal(folder.attempts / attempt_id), line, start, anchor, early_orders)
        runner.claim(folder)
    except OSError as error:
        line.tell(link.REFUSED, error.strerror or str(error))
        return
    runner.record(runner.run_job())
    # Closing is quicker than exiting, and tells the shim the same.
    line.close()


class Runner:
    def __init__(
        self,
        journal: Journal,
        line: ShimLine,
        start: Start,
        anchor: clock.Anchor,
        early_orders: list[list[Any]],
    ) -> None:
        self._journal = journal
        self._line = line
        self._start = start
        self._anchor = anchor
        self._early_orders = early_orders
        self._log = output.Writer(journal.directory, start["log_limit_bytes"])
        self._watched_size: float = 0
        self._started_us: int | None = None
        paid_for = start.get("paid_for_us")
        self._deadline_us = math.inf if paid_for is None else clock.now_us(anchor) + paid_for
        self._progress = ""
        self._messages = dict(_MESSAGES)
        self._stager: Stager | None = None
        self._replica: Replica | None = None
        self._subject: Subject | None = None
        self._signals = children.signal_pipe()
        # Relative, since a socket's address holds at most 107 bytes.
        address = os.path.relpath(journal.directory / protocol.SESSION_SOCKET_NAME)
        self._sessions = SessionSocket(address, start.get("inactivity_ms"))

    def claim(self, folder: Folder) -> None:
        start = self._start
        shell.prepare(start, self._journal.directory)
        orphans.mark_this_process(self._journal.directory)
        if start.get("inputs"):
            # Only now, so that the runners of other attempts stay small.
            from skerry_agent.staging import Stager

            self._stager = Stager(start, self._journal.directory, folder.uploads)
        elif not any(map(start.get, ("container", "python", "serving", "gated"))):
            self._started_us = clock.now_us(self._anchor)
        self._journal.claim.write({"started_us": self._started_us})
        self._journal.sync()
        self._line.tell(link.CLAIMED)

    def run_job(self) -> Ending:
        try:
            job = self._start_job()
        except StartFailed as failure:
            with contextlib.suppress(OSError):
                while not container_remains.end(self._journal):
                    time.sleep(1)
            return never_started(failure.cause, clock.now_us(self._anchor), str(failure))
        self._announce(job.context)
        self._supervise(job)
        ended_us = clock.now_us(self._anchor)
        self._sessions.close()
        if self._replica:
            self._replica.stop_probing()
        with contextlib.suppress(OSError):
            job.finish()
        self._log.sync()
        return {
            "started_us": self._started_us,
            "ended_us": ended_us,
            "exit_code": job.exit_code,
            "cause": job.cause or "exited",
            "message": job.message or self._messages.get(job.cause, ""),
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

    def _start_job(self) -> ContainerJob | process_job.ProcessJob:
        start = self._start
        steps = Preparation(start, self._journal, self._stager, self._await, self._tell_progress)
        if serving := start.get("serving"):
            from skerry_agent.replica import Replica

            self._replica = Replica(start, serving, self._line)
        if not (container := start.get("container")):
            return steps.start_process(self._log)
        steps.published = dict([self._replica.ports] if self._replica else [])
        job = steps.start_container(container, self._log)
        if watch := start.get("watch"):
            watch["metrics_port"] = steps.published.get(
                watch["metrics_port"], watch["metrics_port"]
            )
        return job

    def _await(self, step: Job) -> None:
        self._supervise(step)
        if step.order is not None:
            raise StartFailed(self._messages.get(step.order, ""), step.order)

    def _tell_progress(self, progress: str) -> None:
        self._progress = progress
        self._line.tell(link.PROGRESS, progress)

    def _announce(self, context: JobContext) -> None:
        # The claim stands without these; it would only lack the time and the place.
        with contextlib.suppress(OSError):
            if self._started_us is None:
                self._started_us = clock.now_us(self._anchor)
                self._journal.claim.write({"started_us": self._started_us})
                self._journal.sync()
            self._journal.working_dir.write(context.working_dir)
        self._sessions.open(context)
        self._line.tell(link.RUNNING)
        self._subject = self._subject_of(context)
        self._line.tell(link.SUBJECT, self._subject)
        if self._replica:
            self._replica.watch(context)

    def _subject_of(self, context: JobContext) -> Subject:
        pid = os.getpid()
        if context.container_id:
            record = self._journal.container.read()
            pid = record["process"][0] if record and record["process"] else 0
        return {
            "pid": pid,
            "is_runner": not context.container_id,
            "gpus": self._start.get("gpus", []),
            "watch": self._start.get("watch"),
        }

    def _supervise(self, job: Job) -> None:
        self._obey(job, self._early_orders)
        self._early_orders = []
        shell_process = processes.look_up(job.shell_pid)
        next_heartbeat = 0.0
        while not job.is_gone:
            if clock.boottime() >= next_heartbeat:
                self._beat(job.shell_pid, shell_process.birth if shell_process else -1)
                next_heartbeat = clock.boottime() + _HEARTBEAT_SECONDS
                if self._replica and job.cause is None:
                    self._replica.keep_probing()
            inactive_at = self._sessions.inactive_at if job.cause is None else math.inf
            spent_at = (
                clock.boottime() + self._seconds_paid_for() if job.cause is None else math.inf
            )
            wake_at = min(next_heartbeat, job.next_deadline, inactive_at, spent_at)
            self._handle(job, self._wait(job, wake_at))
            if job.cause is None and self._seconds_paid_for() <= 0:
                job.order = "max_cost"
                job.wind_up("max_cost")
            if job.exit_code is not None:
                self._sessions.close()
            elif clock.boottime() >= self._sessions.inactive_at:
                job.wind_up("inactive")
            if self._replica and job.cause is not None:
                self._replica.stop_probing()
            job.meet_deadlines()
            if self._log.stored_end > self._watched_size:
                self._watched_size = math.inf
                self._line.tell(link.GREW, self._log.stored_end)

    def _seconds_paid_for(self) -> float:
        return (self._deadline_us - clock.now_us(self._anchor)) / 1e6

    def _wait(self, job: Job, deadline: float) -> list[Any]:
        ours = (self._signals, self._line.listener, self._line.connection, self._sessions.listener)
        sources = [source for source in ours if source is not None] + job.sources()
        sources += self._replica.sources() if self._replica else []
        return select.select(sources, [], [], max(0.0, deadline - clock.boottime()))[0]

    def _handle(self, job: Job, ready: list[Any]) -> None:
        if self._signals in ready:
            received = set(os.read(self._signals, 4096))
            exit_codes, has_children = children.reap()
            self._sessions.note_exits(exit_codes)
            if self._replica:
                self._replica.note_exits(exit_codes)
            job.note_exits(exit_codes, has_children)
            if received - {signal.SIGCHLD}:
                job.interrupt()
        if any(source in ready for source in job.sources()):
            job.read()
        if self._replica and any(source in ready for source in self._replica.sources()):
            self._replica.read()
        if self._sessions.listener in ready and job.exit_code is None:
            self._sessions.accept()
        if self._line.connection in ready:
            self._obey(job, self._line.receive())
        elif self._line.listener in ready:
            self._line.accept()
            self._line.tell(link.CLAIMED if self._started_us is None else link.RUNNING)
            if self._started_us is None and self._progress:
                self._line.tell(link.PROGRESS, self._progress)
            if self._subject:
                self._line.tell(link.SUBJECT, self._subject)
            if self._replica:
                self._replica.tell()

    def _obey(self, job: Job, orders: list[list[Any]]) -> None:
        for name, *arguments in orders:
            if name == link.WATCH:
                self._watched_size = arguments[0]
            elif name == link.STOP:
                job.stop(abort=arguments[0])
            elif name == link.INTERRUPT:
                job.interrupt()
            elif name == link.RECLAIM:
                self._messages["interrupted"] = _RECLAIMED
                job.interrupt(grace=arguments[0])
            elif name == link.RELEASE and isinstance(job, Gate):
                job.open()
            elif name == link.DEADLINE:
                self._deadline_us = arguments[0]
            elif name == link.IDLE and job.cause is None:
                job.message = arguments[0]
                job.wind_up("idle_gpu")

    def _beat(self, shell_pid: int, shell_birth: int) -> None:
        with contextlib.suppress(OSError):
            self._journal.heartbeat.write(
                {
                    "alive_us": clock.now_us(self._anchor),
                    "shell_pid": shell_pid,
                    "shell_birth": shell_birth,
                }
            )
