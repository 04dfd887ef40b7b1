"""The lock that keeps a home to one server. The kernel frees it however its holder ends."""

import fcntl
import os

from skerry_embedded.layout import Home
from skerry_embedded.processes import Process


def acquire(home: Home) -> int | None:
    """Return the descriptor that holds the lock, or None if another process has it."""
    descriptor = os.open(home.run / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    os.ftruncate(descriptor, 0)
    return descriptor


def sign(descriptor: int) -> None:
    """Name this process as the one that `down` should stop."""
    process = Process.current()
    os.pwrite(descriptor, f"{process.pid} {process.birth}".ljust(100).encode(), 0)


def signer(home: Home) -> Process | None:
    match (home.run / "lock").read_text().split():
        case [pid, birth] if pid.isdigit():
            return Process(int(pid), birth)
    return None
