"""The agent's own log: the standard error that the shim, the forker and the runners share."""

from __future__ import annotations

import contextlib
import os
import stat
import time
import traceback

_LIMIT_BYTES = 1024 * 1024
_STDERR = 2


def note(text: str, error: BaseException | None = None) -> None:
    """Append to the log. Never raises, and must never be given a job's environment."""
    if error is not None:
        text += "\n" + "".join(traceback.format_exception(type(error), error, error.__traceback__))
    line = f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} [{os.getpid()}] {text.rstrip()}\n"
    trim(_STDERR)
    with contextlib.suppress(OSError):
        os.write(_STDERR, line.encode(errors="replace"))


def trim(descriptor: int) -> None:
    """Keep the newer half of a full log, in place, since many processes hold it open."""
    with contextlib.suppress(OSError):
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_size > _LIMIT_BYTES:
            newer = os.pread(descriptor, _LIMIT_BYTES // 2, status.st_size - _LIMIT_BYTES // 2)
            os.ftruncate(descriptor, 0)
            os.write(descriptor, newer.partition(b"\n")[2])
