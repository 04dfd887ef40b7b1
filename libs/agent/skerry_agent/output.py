"""A job's output on disk: segment files, each named after the offset of its first byte.

The runner appends and drops the middle; the shim reads and deletes what was acknowledged.
Neither deletes the newest segment, which tells how long the output is.
"""

from __future__ import annotations

import contextlib
import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

_PREFIX = "log."
_MIN_SEGMENT_BYTES = 4096
_MAX_SEGMENT_BYTES = 4 * 1024 * 1024


class Segment(NamedTuple):
    start: int
    end: int


def _path(directory: Path, start: int) -> str:
    return f"{directory}/{_PREFIX}{start}"


def _delete(directory: Path, segment: Segment) -> None:
    with contextlib.suppress(OSError):
        os.unlink(_path(directory, segment.start))


class Writer:
    """Keeps the first and the latest `limit / 2` bytes. What the disk refuses becomes a gap."""

    def __init__(self, directory: Path, limit: int) -> None:
        self.size = 0
        self.stored_end = 0
        self._directory = directory
        self._half = limit // 2
        self._segment_bytes = min(max(self._half // 16, _MIN_SEGMENT_BYTES), _MAX_SEGMENT_BYTES)
        self._tail: deque[Segment] = deque()
        self._file: int | None = None
        self._planned = Segment(0, 0)

    def append(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                file = self._file if self._file is not None else self._open_segment()
                written = os.write(file, rest[: self._planned.end - self.size])
                rest = rest[written:]
                self.size += written
                self.stored_end = self.size
                if self.size == self._planned.end:
                    self._close_segment()
        except OSError:
            self._close_segment()
            self.size += len(rest)
        while len(self._tail) > 1 and self._tail[0].end <= self.stored_end - self._half:
            _delete(self._directory, self._tail.popleft())

    def sync(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                os.fdatasync(self._file)

    def _open_segment(self) -> int:
        end = self.size + self._segment_bytes
        self._planned = Segment(self.size, min(end, self._half) if self.size < self._half else end)
        self._file = os.open(_path(self._directory, self.size), os.O_WRONLY | os.O_CREAT, 0o600)
        return self._file

    def _close_segment(self) -> None:
        if self._file is None:
            return
        with contextlib.suppress(OSError):
            os.close(self._file)
        self._file = None
        segment = Segment(self._planned.start, self.size)
        if segment.start == segment.end:
            _delete(self._directory, segment)
        elif segment.start >= self._half:
            self._tail.append(segment)


def list_segments(directory: Path) -> list[Segment]:
    """The segments that hold bytes, in order."""
    segments = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for name in os.listdir(directory):
            digits = name[len(_PREFIX) :]
            if name.startswith(_PREFIX) and digits.isdecimal():
                start = int(digits)
                with contextlib.suppress(FileNotFoundError):
                    segments.append(
                        Segment(start, start + os.stat(_path(directory, start)).st_size)
                    )
    return sorted(segment for segment in segments if segment.end > segment.start)


def delete_segments(directory: Path, segments: list[Segment]) -> None:
    for segment in segments:
        _delete(directory, segment)


def read(directory: Path, segments: list[Segment], offset: int, limit: int) -> tuple[int, bytes]:
    """The first unbroken stretch at or after `offset`, and where it begins."""
    parts: list[bytes] = []
    begin = position = offset
    for segment in segments:
        if segment.end <= position:
            continue
        if not parts:
            begin = position = max(position, segment.start)
        wanted = min(segment.end, begin + limit) - position
        if segment.start > position or wanted <= 0:
            break
        try:
            with open(_path(directory, segment.start), "rb", buffering=0) as file:
                part = os.pread(file.fileno(), wanted, position - segment.start)
        except FileNotFoundError:
            continue  # The runner has just dropped it.
        parts.append(part)
        position += len(part)
    return begin, b"".join(parts)


def fair_shares(wants: list[int], total: int) -> list[int]:
    """Split `total` evenly, passing on what the modest do not need."""
    shares = [0] * len(wants)
    for served, index in enumerate(sorted(range(len(wants)), key=wants.__getitem__)):
        waiting = len(wants) - served
        shares[index] = min(wants[index], (total + waiting - 1) // waiting)
        total -= shares[index]
    return shares
