"""Finding and signalling processes through /proc, without hitting a reused pid."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterable
from typing import NamedTuple

from skerry_agent.folder import Folder, Role

_SIGTERM_BIT = 1 << (signal.SIGTERM - 1)


class Process(NamedTuple):
    pid: int
    # Clock ticks since boot. With the pid, it names one process for good.
    birth: int
    parent: int
    session: int
    alive: bool
    stopped: bool
    blocks_sigterm: bool
    # It ignores the signal, or has a handler for it.
    survives_sigterm: bool


def read_proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read(16384)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def look_up(pid: int) -> Process | None:
    # The name, in brackets, may hold anything; the fields after it are numbered from 3.
    fields = read_proc(pid, "stat").rpartition(b")")[2].split()
    if not fields:
        return None
    # A process whose main thread has ended shows as a zombie while its other threads run.
    alive = fields[0] not in (b"Z", b"X") or int(fields[17]) > 1
    stopped = fields[0] in (b"T", b"t")
    birth, parent, session = int(fields[19]), int(fields[1]), int(fields[3])
    blocks, ignores, catches = (bool(int(mask) & _SIGTERM_BIT) for mask in fields[29:32])
    return Process(pid, birth, parent, session, alive, stopped, blocks, ignores or catches)


def scan() -> list[Process]:
    found = (look_up(int(name)) for name in os.listdir("/proc") if name.isdecimal())
    return [process for process in found if process is not None]


def descendants(pids: Iterable[int], table: list[Process]) -> list[Process]:
    """Parents come before their children."""
    children: dict[int, list[Process]] = {}
    for process in table:
        children.setdefault(process.parent, []).append(process)
    found = [child for pid in pids for child in children.pop(pid, ())]
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return found


def in_role(folder: Folder, role: Role) -> list[Process]:
    """The live processes that this folder's agent started in that role."""
    ending = b"".join(os.fsencode(word) + b"\0" for word in folder.command_line(role)[-3:])
    return [p for p in scan() if p.alive and read_proc(p.pid, "cmdline").endswith(ending)]


def is_alive(process: Process) -> bool:
    now = look_up(process.pid)
    return now is not None and now.birth == process.birth and now.alive


def send(targets: Iterable[Process], number: int) -> None:
    for process in targets:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            _send(process, number)


def _send(process: Process, number: int) -> None:
    try:
        handle = os.pidfd_open(process.pid)
    except (AttributeError, OSError):
        # Without pidfds (before Linux 5.3), checking at the last moment is the best there is.
        if is_alive(process):
            os.kill(process.pid, number)
        return
    try:
        if is_alive(process):
            signal.pidfd_send_signal(handle, number)
    finally:
        os.close(handle)


def kill_descendants() -> None:
    send(descendants([os.getpid()], scan()), signal.SIGKILL)
