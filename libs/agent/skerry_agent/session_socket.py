"""The socket through which sessions enter a running job. A child of the runner serves each."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
from collections.abc import Iterable

from skerry_agent import children, processes
from skerry_agent.clock import boottime
from skerry_agent.job import seconds
from skerry_agent.job_context import JobContext
from skerry_agent.shimlog import note

MAX_SESSIONS = 256


class SessionSocket:
    def __init__(self, address: str, inactivity_ms: int | None) -> None:
        self._address = address
        self._inactivity = seconds(inactivity_ms)
        self._idle_since = math.inf
        self._servers: set[int] = set()
        self._context: JobContext | None = None
        self.listener: socket.socket | None = None

    @property
    def inactive_at(self) -> float:
        return math.inf if self._servers else self._idle_since + self._inactivity

    def open(self, context: JobContext) -> None:
        self._context = context
        self._idle_since = boottime()
        try:
            self.listener = socket.socket(socket.AF_UNIX)
            self.listener.setblocking(False)
            self.listener.bind(self._address)
            self.listener.listen(MAX_SESSIONS)
        except OSError as error:
            # The job is running by now, and matters more.
            note(f"Cannot listen for sessions on {self._address}: {error}")
            self.close()

    def accept(self) -> None:
        if self.listener is None or (context := self._context) is None:
            return
        with contextlib.suppress(OSError), self.listener.accept()[0] as connection:
            if len(self._servers) >= MAX_SESSIONS:
                _refuse(connection)
                return
            keep = [connection.fileno()]
            self._servers.add(children.fork("A session", lambda: _serve(connection, context), keep))

    def note_exits(self, pids: Iterable[int]) -> None:
        if ended := self._servers.intersection(pids):
            self._servers -= ended
            self._idle_since = boottime()

    def close(self) -> None:
        """End every session, and take no more."""
        if self.listener is None:
            return
        self.listener.close()
        self.listener = None
        with contextlib.suppress(OSError):
            os.unlink(self._address)
        if self._servers:
            table = processes.scan()
            servers = [process for process in table if process.pid in self._servers]
            processes.send(servers + processes.descendants(self._servers, table), signal.SIGKILL)


def _serve(connection: socket.socket, context: JobContext) -> None:
    # Only here, so that runners stay small.
    from skerry_agent import sessions

    sessions.serve(connection, context)


def _refuse(connection: socket.socket) -> None:
    from skerry_agent.sessions.frames import REFUSED

    reason = f"The job has {MAX_SESSIONS} sessions already. Close some.".encode()
    frame = bytes([REFUSED]) + len(reason).to_bytes(4, "big") + reason
    connection.send(frame, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
