"""Finding and signalling processes through /proc, without hitting a reused pid."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterable
from typing import NamedTuple

from skerry_agent.folder import Folder, Role

_STILL_SCANS = 25
_FREEZE_SECONDS = 5


class Process(NamedTuple):
    pid: int
    # Clock ticks since boot. With the pid, it names one process for good.
    birth: int
    parent: int
    session: int
    alive: bool
    stopped: bool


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
    return Process(pid, int(fields[19]), int(fields[1]), int(fields[3]), alive, stopped)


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


def terminate_descendants() -> None:
    """Send one SIGTERM to everything below this process.

    The tree is frozen first, so that no child forked meanwhile misses the signal, and no child
    that a signal handler starts in order to clean up receives it.
    """
    tree = _freeze_descendants()
    send(tree, signal.SIGTERM)
    # Children first, so that no shell with job control sees one of them stopped.
    send(reversed(tree), signal.SIGCONT)


def _freeze_descendants() -> list[Process]:
    """A process finishes its fork before it stops, so only a scan of a still tree is complete."""
    known: dict[int, Process] = {}
    was_still, scans_unchanged = False, 0
    deadline = time.monotonic() + _FREEZE_SECONDS
    while True:
        tree = descendants([os.getpid()], scan())
        has_grown = any(process.pid not in known for process in tree)
        known.update((process.pid, process) for process in tree)
        scans_unchanged = 0 if has_grown else scans_unchanged + 1
        # Some never stop: another user's, one that waits for a disk, the parent of a vfork. They
        # get a number of scans and not a short time, which a busy host can spend on the first.
        is_complete = scans_unchanged >= (1 if was_still else _STILL_SCANS)
        if is_complete or time.monotonic() > deadline:
            return list(known.values())
        moving = [process for process in tree if process.alive and not process.stopped]
        send(moving, signal.SIGSTOP)
        was_still = not moving
        if moving:
            time.sleep(0.001 * (1 + scans_unchanged))


def kill_descendants() -> None:
    send(descendants([os.getpid()], scan()), signal.SIGKILL)
