"""The CPU time and the memory of a job's processes."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from skerry_agent import processes
from skerry_agent.job_context import Subject

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_PROPORTIONAL_KB = re.compile(rb"(?m)^Pss: +(\d+)")
_RESIDENT_KB = re.compile(rb"(?m)^VmRSS:\s+(\d+)")


class Usage(NamedTuple):
    cpu_seconds: float
    memory_bytes: int
    # Since boot, when its first process began.
    birth_seconds: float


def usage_of(subject: Subject, table: list[processes.Process]) -> Usage | None:
    if not subject["pid"] or (root := processes.look_up(subject["pid"])) is None:
        return None
    pids = [process.pid for process in processes.descendants([root.pid], table)]
    pids += [] if subject["is_runner"] else [root.pid]
    # What has ended is counted in the process that waited for it.
    ticks = sum(sum(_ticks(pid)) for pid in pids) + _ticks(root.pid)[1] * subject["is_runner"]
    return Usage(ticks / _TICKS_A_SECOND, sum(map(_memory, pids)), root.birth / _TICKS_A_SECOND)


def _ticks(pid: int) -> tuple[int, int]:
    """Its own, and its ended children's."""
    times = [
        int(one) for one in processes.read_proc(pid, "stat").rpartition(b")")[2].split()[11:15]
    ]
    return sum(times[:2]), sum(times[2:])


def _memory(pid: int) -> int:
    """Pages that workers share count once, unless the process is another user's."""
    found = _PROPORTIONAL_KB.search(processes.read_proc(pid, "smaps_rollup"))
    found = found or _RESIDENT_KB.search(processes.read_proc(pid, "status"))
    return int(found[1]) * 1024 if found else 0
