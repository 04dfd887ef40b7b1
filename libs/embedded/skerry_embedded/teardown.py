"""Ends a home's processes in order, whether or not the supervisor that started them is alive."""

import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from skerry_embedded import local_agent, lock, postgres, processes
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import Home
from skerry_embedded.state import State

SERVICE_PATIENCE_SECONDS = 10
SUPERVISOR_PATIENCE_SECONDS = 300


def tear_down(home: Home, state: State | None, *, end_jobs: bool) -> None:
    """The caller holds the home's lock."""
    parts = state.living_parts() if state else {}
    database = [parts.pop("postgres")] if "postgres" in parts else []
    try:
        # The gateway goes before the agent, or it would start the agent again.
        processes.end(parts.values(), signal.SIGTERM, SERVICE_PATIENCE_SECONDS)
        for part in parts.values():
            with suppress(ProcessLookupError):
                os.killpg(part.pid, signal.SIGKILL)  # Such as a command that is starting the agent.
        if end_jobs:
            _end_tunnels(home)
            local_agent.stop(home)
    finally:
        processes.end(database, postgres.FAST_SHUTDOWN, postgres.SHUTDOWN_PATIENCE_SECONDS)
        postgres.end_remains(home.database)
    for socket in home.run.glob("*.sock"):
        socket.unlink()
    if end_jobs:
        State.erase(home)


def _end_tunnels(home: Home) -> None:
    """The gateway's OpenSSH masters outlive it on purpose."""
    masters = []
    for ssh in processes.named("ssh", os.geteuid()):
        with suppress(OSError):
            if Path(f"/proc/{ssh.pid}/cwd").readlink().parent == home.traffic.resolve():
                masters.append(ssh)
    processes.end(masters, signal.SIGTERM, SERVICE_PATIENCE_SECONDS)
    shutil.rmtree(home.traffic, ignore_errors=True)


def down(home: Home) -> bool:
    """Stop all that `up` started. Return whether there was anything."""
    if not home.run.is_dir():
        return False
    home.check_owner()
    descriptor, was_held = _take_lock(home)
    try:
        state = State.load(home)
        has_leftovers = bool(local_agent.find_shim(home) or (state and state.living_parts()))
        if state or has_leftovers:
            tear_down(home, state, end_jobs=True)
        return was_held or has_leftovers
    finally:
        os.close(descriptor)


def _take_lock(home: Home) -> tuple[int, bool]:
    """Stop whatever holds the lock: the supervisor, or an `up` that has yet to start one."""
    was_held = False
    deadline = time.monotonic() + SUPERVISOR_PATIENCE_SECONDS
    while (descriptor := lock.acquire(home)) is None:
        was_held = True
        if time.monotonic() > deadline:
            raise ServerError(f"Another process holds {home.run / 'lock'}. End it and try again.")
        if holder := lock.signer(home):
            processes.end([holder], signal.SIGTERM, SUPERVISOR_PATIENCE_SECONDS)
        time.sleep(0.01)
    return descriptor, was_held
