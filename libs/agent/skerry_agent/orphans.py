"""Recognising a job's processes once their runner is dead and they are nobody's descendants.

A runner marks itself by setting its soft limit on file locks, which Linux does not enforce, to a
number derived from the attempt's folder. Every descendant inherits the mark, whatever becomes of
its session, parent, descriptors or environment, and /proc shows it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import resource
import signal
from pathlib import Path

from skerry_agent import processes
from skerry_agent.journal import Heartbeat

_RLIMIT_LOCKS = 10
_LIMIT = re.compile(rb"^Max file locks +(\d+) ", re.MULTILINE)


def _mark_of(directory: Path) -> int:
    """The upper half is the same for all the attempts of one agent's folder."""
    return _upper_half(directory.parent) << 32 | _digest(directory)


def _upper_half(attempts: Path) -> int:
    return _digest(attempts) >> 2 | 1 << 30


def _digest(path: Path) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(path), digest_size=4).digest(), "big")


def of_folder(attempts: Path, table: list[processes.Process]) -> list[processes.Process]:
    """Those with the mark of any attempt that is or was in that folder."""
    half = _upper_half(attempts)
    limits = ((p, _LIMIT.search(processes.read_proc(p.pid, "limits"))) for p in table)
    return [p for p, limit in limits if limit and int(limit[1]) >> 32 == half]


def mark_this_process(directory: Path) -> None:
    # A finite hard limit leaves no room for the mark; the shell's session then has to do.
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(_RLIMIT_LOCKS)
        resource.setrlimit(_RLIMIT_LOCKS, (_mark_of(directory), hard))


def kill(directory: Path, heartbeat: Heartbeat | None) -> bool:
    """SIGKILL what is provably the attempt's, and return whether there was anything."""
    table = processes.scan()
    mark = b" %d " % _mark_of(directory)
    found = {p for p in table if mark in processes.read_proc(p.pid, "limits")}
    if heartbeat is not None:
        pid, birth = heartbeat["shell_pid"], heartbeat["shell_birth"]
        if any(p.pid == pid and p.birth == birth for p in table):
            found.update(p for p in table if p.session == pid)
    found.update(processes.descendants([p.pid for p in found], table))
    alive = [p for p in found if p.alive]
    processes.send(alive, signal.SIGKILL)
    return bool(alive)
