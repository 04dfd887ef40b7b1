"""Where a node waits, with all in place, until every other node has come as far."""

from __future__ import annotations

from typing import Any

from skerry_agent.job import Job


class Gate(Job):
    """It has no process, so any order ends it at once."""

    def __init__(self) -> None:
        super().__init__(None, 0)

    def open(self) -> None:
        self.is_gone = True

    def sources(self) -> list[Any]:
        return []

    def read(self) -> None:
        pass

    def note_exits(self, exit_codes: dict[int, int], has_children: bool) -> None:
        pass

    _terminate = _kill = open
