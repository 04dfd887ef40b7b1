"""Slow work before a job, done in a child of the runner, which stays free for orders."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import Any

from skerry_agent import children, link
from skerry_agent.job import ProcessTree
from skerry_agent.journal import shorten
from skerry_agent.shell import StartFailed

# Given a way to tell its progress, it returns anything that JSON can carry.
Work = Callable[[Callable[[str], None]], object]

_GRACE_MS = 1000


class Errand(ProcessTree):
    def __init__(
        self, purpose: str, work: Work, keep: Iterable[int], on_progress: Callable[[str], None]
    ) -> None:
        """The purpose follows "to", as in "pull the image"."""
        super().__init__(None, _GRACE_MS)
        self._purpose = purpose
        self._on_progress = on_progress
        self._decoder = link.Decoder()
        self._outcome: list[Any] = []
        self._is_open = True
        self._reports, inlet = os.pipe()
        os.set_blocking(self._reports, False)
        try:
            self.shell_pid = children.fork(
                f"The attempt to {purpose}", lambda: _do(work, inlet), [inlet, *keep]
            )
        except OSError as error:
            raise StartFailed(
                f"Could not start a process to {purpose}: {error.strerror}. "
                "Check the host's memory and its limit on processes."
            ) from None
        finally:
            os.close(inlet)

    def sources(self) -> list[Any]:
        return [self._reports] if self._is_open else []

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._reports, link.RECEIVE_BYTES):
                for report in self._decoder.feed(data):
                    if report[0] == "progress":
                        self._on_progress(report[1])
                    else:
                        self._outcome = report
            self._is_open = False

    def conclude(self) -> Any:
        """With the child gone, return what the work returned, or raise StartFailed."""
        self.read()
        os.close(self._reports)
        if not self._outcome:
            raise StartFailed(
                f"The process that was to {self._purpose} died. "
                "Check the agent's log and whether the host ran out of memory, and run it again."
            )
        if self._outcome[0] == "failed":
            raise StartFailed(*self._outcome[1:])
        return self._outcome[1]


def _do(work: Work, inlet: int) -> None:
    with open(inlet, "wb") as reports:

        def report(*message: object) -> None:
            reports.write(link.encode(*message))
            reports.flush()

        try:
            report("done", work(lambda text: report("progress", shorten(text))))
        except StartFailed as failure:
            report("failed", shorten(str(failure)), failure.cause)
