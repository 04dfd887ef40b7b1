"""The shim's side of an attempt's output: how long it is, and how much was acknowledged."""

from __future__ import annotations

import contextlib

from skerry_agent import output
from skerry_agent.journal import Journal


class AttemptLog:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._segments: list[output.Segment] = []
        self._is_final = False
        self.acked = 0
        self.size = 0

    def load(self) -> None:
        # Output is not synced as it comes, so a power cut may leave less of it than was read.
        self.acked = self.size = self._journal.log_acked.read() or 0
        self.measure()

    def measure(self) -> None:
        with contextlib.suppress(OSError):
            self._segments = output.list_segments(self._journal.directory)
        if self._segments and not self._is_final:
            self.size = max(self.size, self._segments[-1].end)

    def finish(self, size: int) -> None:
        self.size = size
        self._is_final = True

    def acknowledge(self, offset: int) -> None:
        offset = min(offset, self.size)
        if offset <= self.acked:
            return
        self.acked = offset
        with contextlib.suppress(OSError):
            self._journal.log_acked.write(offset)
        deletable = self._segments if self._is_final else self._segments[:-1]
        output.delete_segments(self._journal.directory, [s for s in deletable if s.end <= offset])

    def available(self, offset: int) -> int:
        """How many bytes lie between `offset` and the next gap, not counting a gap at `offset`."""
        total, position = 0, offset
        for segment in self._segments:
            if segment.end > position:
                if total and segment.start > position:
                    break
                total += segment.end - max(segment.start, position)
                position = segment.end
        return total

    def read(self, offset: int, limit: int) -> tuple[int, bytes] | None:
        """A piece and its offset. An empty piece declares that the output's end is lost."""
        begin, data = output.read(self._journal.directory, self._segments, offset, limit)
        if data:
            return begin, data
        if self._is_final and offset < self.size and all(s.end <= offset for s in self._segments):
            return self.size, b""
        return None

    def drop(self) -> None:
        self.measure()
        output.delete_segments(self._journal.directory, self._segments)
