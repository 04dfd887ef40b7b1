"""Processes that need not be our children, named so that a reused pid is never mistaken."""

import os
import signal
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from skerry_embedded.errors import ServerError

KILL_PATIENCE_SECONDS = 30
_STATE, _THREADS, _START_TIME = 0, 17, 19  # In /proc/PID/stat, counted from after the name.


@dataclass(frozen=True)
class Process:
    pid: int
    birth: str

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        """Return the process that has this pid now, unless it has exited."""
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return None
        # A process shows as a zombie while its other threads still hold its sockets.
        if not fields or (fields[_STATE] in b"ZX" and int(fields[_THREADS]) <= 1):
            return None
        return cls(pid, f"{_boot_id()}/{int(fields[_START_TIME])}")

    @classmethod
    def current(cls) -> "Process":
        if process := cls.find(os.getpid()):
            return process
        raise ServerError("Skerry's server needs /proc. Mount it and try again.")

    def is_from_this_boot(self) -> bool:
        return self.birth.startswith(_boot_id())

    def is_alive(self) -> bool:
        return Process.find(self.pid) == self

    def send(self, number: int) -> None:
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def command_line(self) -> bytes:
        try:
            return Path(f"/proc/{self.pid}/cmdline").read_bytes()
        except OSError:
            return b""


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def named(name: str, uid: int) -> Iterator[Process]:
    """Yield the user's processes whose program has this name."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            status = Path(f"/proc/{pid}/status").read_text(errors="replace")
        except OSError:
            continue
        matches = status.startswith(f"Name:\t{name}\n") and f"\nUid:\t{uid}\t" in status
        if matches and (process := Process.find(int(pid))):
            yield process


def wait_until_gone(processes: Collection[Process], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while any(process.is_alive() for process in processes):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def end(processes: Collection[Process], request: int, patience: float) -> None:
    """Send the signal `request`, kill what outlasts the patience, and return when all are gone."""
    for number, seconds in [(request, patience), (signal.SIGKILL, KILL_PATIENCE_SECONDS)]:
        for process in processes:
            process.send(number)
            process.send(signal.SIGCONT)  # A suspended process cannot act on the request.
        if wait_until_gone(processes, seconds):
            return
    stuck = ", ".join(str(process.pid) for process in processes if process.is_alive())
    raise ServerError(f"Process {stuck} does not end when killed. Look for a hung disk or mount.")
