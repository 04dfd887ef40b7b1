"""An attempt's journal: one small file of checksummed records, each in a slot of its own.

The file has its full size from the start, so a job's end can be recorded on a full disk. Slots
lie on sector boundaries and have one writer at a time, so the shim and a runner need no lock.
Runners outlive upgrades: keep the layout and the fields readable by later shims.
"""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path
from typing import Generic, TypedDict, TypeVar

from skerry_agent import folder
from skerry_agent.clock import Anchor
from skerry_agent.protocol import Cause, Labels

Record = TypeVar("Record")

_SECTOR = 512
_BLANK_SECTOR = b" " * (_SECTOR - 1) + b"\n"
_SECTORS = 12
_MESSAGE_BYTES = 1200


class Claim(TypedDict):
    """Durable before the job is executed: with it the job may have run, without it it has not."""

    # None while the inputs are being put in place.
    started_us: int | None


class Heartbeat(TypedDict):
    alive_us: int
    shell_pid: int
    shell_birth: int


class ContainerRecord(TypedDict):
    """Durable before a container is created, and withdrawn once nothing is left of it."""

    socket: str
    image_id: str
    # Whether the engine is known to have finished creating it.
    is_created: bool
    # Whether the job may have begun in it.
    may_run: bool
    # The pid and birth of its first process, where the agent can see that.
    process: list[int] | None


class StopOrder(TypedDict):
    abort: bool
    ordered_us: int


class Ending(TypedDict):
    started_us: int | None
    ended_us: int | None
    exit_code: int | None
    cause: Cause
    message: str
    end_estimated: bool
    log_size: int


def shorten(message: str) -> str:
    """Make a message fit the journal."""
    while len(json.dumps(message)) > _MESSAGE_BYTES:
        # The remedy is at the end, so cut the middle.
        keep = len(message) // 3
        message = f"{message[:keep]}...{message[-keep:]}"
    return message


def never_started(cause: Cause, ended_us: int, message: str = "") -> Ending:
    return {
        "started_us": None,
        "ended_us": ended_us,
        "exit_code": None,
        "cause": cause,
        "message": shorten(message),
        "end_estimated": False,
        "log_size": 0,
    }


class Slot(Generic[Record]):
    def __init__(self, path: Path, first_sector: int, sectors: int = 1) -> None:
        self._path = path
        self._offset = first_sector * _SECTOR
        self._blank = _BLANK_SECTOR * sectors

    def write(self, record: Record) -> None:
        text = json.dumps(record).encode()
        line = (b"%08x %s" % (zlib.crc32(text), text)).ljust(len(self._blank) - 1) + b"\n"
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            if os.pwrite(descriptor, line, self._offset) != len(line):
                raise OSError("the journal was written only in part")
        finally:
            os.close(descriptor)

    def read(self) -> Record | None:
        """The record, or None where it is blank or damaged."""
        checksum, _, text = self._content().rstrip().partition(b" ")
        if checksum != b"%08x" % zlib.crc32(text) or not text:
            return None
        record: Record = json.loads(text)
        return record

    def is_blank(self) -> bool:
        """Whether the slot was provably never written."""
        return self._content() == self._blank

    def _content(self) -> bytes:
        try:
            with open(self._path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), len(self._blank), self._offset)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return b""


class Journal:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._path = path = directory / "journal"
        # Written by the shim.
        self.anchor: Slot[Anchor] = Slot(path, 0)
        self.stop: Slot[StopOrder] = Slot(path, 1)
        self.log_acked: Slot[int] = Slot(path, 2)
        # Written by the runner; the ending by the shim once there is no runner.
        self.claim: Slot[Claim] = Slot(path, 3)
        self.heartbeat: Slot[Heartbeat] = Slot(path, 4)
        self.ending: Slot[Ending] = Slot(path, 5, sectors=3)
        self.container: Slot[ContainerRecord | None] = Slot(path, 8, sectors=2)
        # Written by the shim, before there is a runner.
        self.labels: Slot[Labels] = Slot(path, 10, sectors=2)
        # Written by the runner. It is last, and takes disk space only then.
        self.working_dir: Slot[str] = Slot(path, 12, sectors=9)

    def create(self, anchor: Anchor, labels: Labels | None = None) -> None:
        self.directory.mkdir()
        self._path.write_bytes(_BLANK_SECTOR * _SECTORS)
        self.anchor.write(anchor)
        if labels:
            # Field by field: unknown ones are ignored, and might not fit.
            self.labels.write(
                {
                    "project": labels["project"],
                    "run_name": labels["run_name"],
                    "replica": labels["replica"],
                    "node": labels["node"],
                }
            )

    def sync(self) -> None:
        folder.sync(self._path, self.directory, self.directory.parent)
