"""A shell or command beside a job that is a plain process."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import termios
from collections.abc import Iterable

from skerry_agent.sessions import frames
from skerry_agent.sessions.channel import Refused
from skerry_agent.sessions.command import Command
from skerry_agent.sessions.relay import Peer

# More than a terminal holds. It bounds the last read, should a background process keep writing.
_LAST_READS = 64


class HostProcess(Peer):
    def __init__(self, command: Command, working_dir: str) -> None:
        self._has_terminal = command.size is not None
        self._child_signals = _child_signal_pipe()
        if command.size is None:
            (stdin, inlet), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            super().__init__(inlet, {out: frames.DATA, err: frames.STDERR})
        else:
            master, stdin = os.openpty()
            stdout = stderr = stdin
            super().__init__(master, {master: frames.DATA})
            self.resize(*command.size)
        # Counted as output, so that the relay wakes for the exit and does not end before it.
        self.outlets[self._child_signals] = frames.EXIT
        try:
            self._process = subprocess.Popen(
                command.arguments,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=working_dir,
                env=command.env,
                start_new_session=True,
                preexec_fn=_take_terminal if self._has_terminal else None,
            )
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not valid text"
            raise Refused(
                f"Could not execute {command.arguments[0]} in {working_dir}: {reason}. "
                "Check that the shell and the job's working directory still exist."
            ) from None
        for descriptor in {stdin, stdout, stderr}:
            os.close(descriptor)

    def read(self, outlet: int) -> Iterable[tuple[int, bytes]]:
        if outlet != self._child_signals:
            return super().read(outlet)
        os.read(outlet, 4096)
        # Not reaped yet, so that no stranger's process group can get the number that we signal.
        if os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            return []
        del self.outlets[outlet]
        return self._empty_terminal() if self._has_terminal else []

    def end_input(self) -> None:
        if not self._has_terminal:
            os.close(self.inlet)

    def resize(self, columns: int, rows: int) -> None:
        if self._has_terminal:
            fcntl.ioctl(self.inlet, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def send_signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(OSError):
            group = os.tcgetpgrp(self.inlet) if self._has_terminal else 0
            os.killpg(group if group > 0 else self._process.pid, number)

    def hang_up(self) -> None:
        for number in (signal.SIGHUP, signal.SIGCONT):
            self.send_signal(number)
        if self._has_terminal:
            os.close(self.inlet)

    def exit_code(self) -> int:
        code = self._process.wait()
        return code if code >= 0 else 128 - code

    def _empty_terminal(self) -> list[tuple[int, bytes]]:
        """A terminal ends with its shell, whoever else still has it open."""
        last: list[tuple[int, bytes]] = []
        while self.outlets and len(last) < _LAST_READS and (more := super().read(self.inlet)):
            last += more
        self.outlets.clear()
        return last


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _child_signal_pipe() -> int:
    outlet, inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(inlet, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return outlet
