"""Getting one SIGTERM to each process below this one, however busily they fork."""

from __future__ import annotations

import os
import signal
import time

from skerry_agent import processes
from skerry_agent.processes import Process

_STILL_SCANS = 25
_FREEZE_SECONDS = 5


class Termination:
    """The tree is frozen first, so that no child forked meanwhile misses the signal, and no child
    that a signal handler starts in order to clean up receives it."""

    def __init__(self) -> None:
        self._reached: set[tuple[int, int]] = set()
        self._laggards: list[Process] = []

    @property
    def is_watching(self) -> bool:
        return bool(self._laggards)

    def signal_the_rest(self) -> None:
        tree = self._freeze_the_rest()
        self._reached.update((process.pid, process.birth) for process in tree)
        self._laggards += filter(_may_fork_before_dying, tree)
        processes.send(tree, signal.SIGTERM)
        # Children first, so that no shell with job control sees one of them stopped.
        processes.send(reversed(tree), signal.SIGCONT)

    def follow_up(self) -> None:
        """What a laggard forked becomes this subreaper's child when the laggard dies."""
        living = list(filter(processes.is_alive, self._laggards))
        if len(living) < len(self._laggards):
            self._laggards = living
            self.signal_the_rest()

    def _scan_the_rest(self) -> list[Process]:
        """What is below a process that has had the signal is that process's own business."""
        table = [one for one in processes.scan() if (one.pid, one.birth) not in self._reached]
        return processes.descendants([os.getpid()], table)

    def _freeze_the_rest(self) -> list[Process]:
        """A process ends its fork before it stops, so only a scan of a still tree is complete."""
        known: dict[int, Process] = {}
        was_still, scans_unchanged = False, 0
        deadline = time.monotonic() + _FREEZE_SECONDS
        while True:
            tree = self._scan_the_rest()
            has_grown = any(process.pid not in known for process in tree)
            known.update((process.pid, process) for process in tree)
            scans_unchanged = 0 if has_grown else scans_unchanged + 1
            # Some never stop: another user's, one that waits for a disk, the parent of a vfork.
            # They get a number of scans and not a short time, which a busy host can spend on one.
            is_complete = scans_unchanged >= (1 if was_still else _STILL_SCANS)
            if is_complete or time.monotonic() > deadline:
                return list(known.values())
            moving = [process for process in tree if process.alive and not process.stopped]
            processes.send(moving, signal.SIGSTOP)
            was_still = not moving
            if moving:
                time.sleep(0.001 * (1 + scans_unchanged))


def _may_fork_before_dying(process: Process) -> bool:
    """One that did not stop may be in a fork, and bash blocks SIGTERM just before each."""
    is_late = not process.stopped or process.blocks_sigterm
    # One that ended by itself during the freeze left its children in the frozen tree.
    return is_late and not process.survives_sigterm and processes.is_alive(process)
