"""What a runner supervises, and the rules by which that is brought to an end."""

from __future__ import annotations

import abc
import math
from typing import Any

from skerry_agent import processes
from skerry_agent.clock import boottime
from skerry_agent.protocol import Cause
from skerry_agent.termination import Termination

INTERRUPT_GRACE_SECONDS = 10.0
LEFTOVER_GRACE_SECONDS = 2.0
# No signal tells of the end of a process that is not the runner's own child.
_FOLLOW_UP_SECONDS = 0.1


def seconds(milliseconds: int | None) -> float:
    return math.inf if milliseconds is None else milliseconds / 1000


class Job(abc.ABC):
    def __init__(self, max_duration_ms: int | None, stop_duration_ms: int | None) -> None:
        self.exit_code: int | None = None
        # The first reason to end stands, except that an abort overtakes a stop.
        self.cause: Cause | None = None
        self.message = ""
        # How it was told to end, even if it had exited by then.
        self.order: Cause | None = None
        self.is_gone = False
        # The runner's child that leads it, if one does.
        self.shell_pid = 0
        self._grace = seconds(stop_duration_ms)
        self._expires_at = boottime() + seconds(max_duration_ms)
        self._kill_at = math.inf
        self._kill_interval = 0.02

    @property
    def next_deadline(self) -> float:
        return self._expires_at if self.cause is None else self._kill_at

    @abc.abstractmethod
    def sources(self) -> list[Any]:
        """What to wait on for it."""

    @abc.abstractmethod
    def read(self) -> None:
        """Take what its sources have."""

    @abc.abstractmethod
    def note_exits(self, exit_codes: dict[int, int], has_children: bool) -> None:
        """Hear of the runner's children that were reaped."""

    @abc.abstractmethod
    def _terminate(self) -> None:
        """Send one SIGTERM to each of its processes."""

    @abc.abstractmethod
    def _kill(self) -> None:
        """Send SIGKILL to each of its processes."""

    def stop(self, abort: bool) -> None:
        self.order = "aborted" if abort else self.order or "stopped"
        if abort:
            if self.cause in (None, "stopped"):
                self.cause = "aborted"
            self._kill_at = boottime()
        else:
            self.wind_up("stopped")

    def wind_up(self, cause: Cause) -> None:
        if self.cause is None:
            self._end(cause, self._grace)

    def interrupt(self, grace: float = INTERRUPT_GRACE_SECONDS) -> None:
        self.order = self.order or "interrupted"
        self._end("interrupted", min(self._grace, grace))

    def meet_deadlines(self) -> None:
        if boottime() >= self._expires_at:
            self.wind_up("max_duration")
        if not self.is_gone and boottime() >= self._kill_at:
            self._kill()
            # Again until all are gone: one may have forked meanwhile.
            self._kill_at = boottime() + self._kill_interval
            self._kill_interval = min(self._kill_interval * 2, 5.0)

    def _end(self, cause: Cause, grace: float) -> None:
        if self.cause is None:
            self.cause = cause
            if not self.is_gone:
                self._terminate()
        self._kill_at = min(self._kill_at, boottime() + grace)


class ProcessTree(Job):
    """Lives in a child subreaper, so the tree is gone exactly when there is no child left."""

    def __init__(self, max_duration_ms: int | None, stop_duration_ms: int | None) -> None:
        super().__init__(max_duration_ms, stop_duration_ms)
        self._termination = Termination()

    @property
    def next_deadline(self) -> float:
        look_at = boottime() + _FOLLOW_UP_SECONDS if self._termination.is_watching else math.inf
        return min(super().next_deadline, look_at)

    def note_exits(self, exit_codes: dict[int, int], has_children: bool) -> None:
        self.is_gone = not has_children
        if self.exit_code is None and self.shell_pid in exit_codes:
            self.exit_code = exit_codes[self.shell_pid]
            if self.cause is None:
                self._end("exited", LEFTOVER_GRACE_SECONDS)

    def meet_deadlines(self) -> None:
        if not self.is_gone:
            self._termination.follow_up()
        super().meet_deadlines()

    def _terminate(self) -> None:
        self._termination.signal_the_rest()

    def _kill(self) -> None:
        processes.kill_descendants()
