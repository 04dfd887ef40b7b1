"""The `stop` command: end every job, and then the agent."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import signal
import time

from skerry_agent import eviction, processes, shim, startup
from skerry_agent.folder import Folder, open_lock
from skerry_agent.job import INTERRUPT_GRACE_SECONDS
from skerry_agent.roster import Roster

_PATIENCE_SECONDS = INTERRUPT_GRACE_SECONDS + 5
_KILL_SECONDS = 5.0


def stop(folder: Folder) -> None:
    if not folder.shim_lock.exists():
        return
    os.chdir(folder.root)
    fcntl.flock(open_lock(folder.command_lock), fcntl.LOCK_EX)
    agents = processes.in_role(folder, "shim") + processes.in_role(folder, "runner")
    # A live shim ends the jobs itself, so that its event streams tell of it.
    startup.take_over(folder, open_lock(folder.shim_lock), signal.SIGUSR1, _PATIENCE_SECONDS)
    asyncio.run(_end_jobs(folder))
    _await_exits(agents + processes.in_role(folder, "runner"))
    with contextlib.suppress(OSError):
        # Those of an earlier folder, if the engine was away when this one was made.
        eviction.remove_containers(folder)
    folder.socket.unlink(missing_ok=True)
    folder.pid.unlink(missing_ok=True)


async def _end_jobs(folder: Folder) -> None:
    """Do what a shim would, for the runners that have none."""
    shim.raise_file_limit()
    roster = Roster(folder, on_change=lambda _: None)
    roster.adopt()
    ending = asyncio.create_task(roster.interrupt_all())
    await asyncio.wait([ending], timeout=_PATIENCE_SECONDS)
    if not ending.done():
        processes.send(processes.in_role(folder, "runner"), signal.SIGKILL)
        await asyncio.wait([ending], timeout=_KILL_SECONDS)
    if not ending.done():
        stuck = ", ".join(a.id for a in roster.attempts.values() if a.ending is None)
        raise OSError(f"processes of these attempts outlive SIGKILL: {stuck}. End them as root.")


def _await_exits(agents: list[processes.Process]) -> None:
    # They have nothing left to do, so one that lingers can be killed.
    processes.send(agents, signal.SIGKILL)
    deadline = time.monotonic() + _KILL_SECONDS
    while alive := [process.pid for process in agents if processes.is_alive(process)]:
        if time.monotonic() > deadline:
            raise OSError(f"the processes {alive} outlive SIGKILL. Check the host's disks.")
        time.sleep(0.005)
