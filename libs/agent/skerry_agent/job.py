"""A running job's process tree, and the rules by which it is brought to an end."""

from __future__ import annotations

import math
import os

from skerry_agent import processes
from skerry_agent.clock import boottime
from skerry_agent.protocol import Cause

INTERRUPT_GRACE_SECONDS = 10.0
_LEFTOVER_GRACE_SECONDS = 2.0


def _seconds(milliseconds: int | None) -> float:
    return math.inf if milliseconds is None else milliseconds / 1000


class Job:
    """Lives in a child subreaper, so the tree is gone exactly when there is no child left."""

    def __init__(
        self, shell_pid: int, max_duration_ms: int | None, stop_duration_ms: int | None
    ) -> None:
        self.exit_code: int | None = None
        # The first reason to end stands, except that an abort overtakes a stop.
        self.cause: Cause | None = None
        # How it was told to end, even if it had exited by then.
        self.order: Cause | None = None
        self.is_gone = False
        self.shell_pid = shell_pid
        self._grace = _seconds(stop_duration_ms)
        self._expires_at = boottime() + _seconds(max_duration_ms)
        self._kill_at = math.inf
        self._kill_interval = 0.02

    @property
    def next_deadline(self) -> float:
        return self._expires_at if self.cause is None else self._kill_at

    def stop(self, abort: bool) -> None:
        self.order = "aborted" if abort else self.order or "stopped"
        if abort:
            if self.cause in (None, "stopped"):
                self.cause = "aborted"
            self._kill_at = boottime()
        elif self.cause is None:
            self._end("stopped", self._grace)

    def interrupt(self) -> None:
        self.order = self.order or "interrupted"
        self._end("interrupted", min(self._grace, INTERRUPT_GRACE_SECONDS))

    def reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.shell_pid and self.exit_code is None:
                    code = os.waitstatus_to_exitcode(child[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            self.is_gone = True
        if self.exit_code is not None and self.cause is None:
            self._end("exited", _LEFTOVER_GRACE_SECONDS)

    def meet_deadlines(self) -> None:
        if self.cause is None and boottime() >= self._expires_at:
            self._end("max_duration", self._grace)
        if not self.is_gone and boottime() >= self._kill_at:
            processes.kill_descendants()
            # Again until all are gone: one may have forked meanwhile.
            self._kill_at = boottime() + self._kill_interval
            self._kill_interval = min(self._kill_interval * 2, 5.0)

    def _end(self, cause: Cause, grace: float) -> None:
        if self.cause is None:
            self.cause = cause
            if not self.is_gone:
                processes.terminate_descendants()
        self._kill_at = min(self._kill_at, boottime() + grace)
