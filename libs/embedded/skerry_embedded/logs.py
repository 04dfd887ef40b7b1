"""The parts' logs. Parts write straight to the files, so they can outlive the supervisor."""

import os
from contextlib import suppress
from pathlib import Path

LIMIT_BYTES = 8 << 20
QUOTED_LINES = 12


def trim(log: Path) -> None:
    """Move the end of a full log to NAME.1 and empty it. Its writer appends, so it carries on."""
    with suppress(OSError):  # A full disk or a deleted log must not stop the supervisor.
        if log.stat().st_size <= LIMIT_BYTES:
            return
        ending = _read_end(log, LIMIT_BYTES)
        os.truncate(log, 0)
        log.with_name(f"{log.name}.1").write_bytes(ending)


def quote_end(log: Path, since: int = 0) -> str:
    """Quote the last lines after the offset `since`, where an earlier start's output ends."""
    try:
        size = min(8192, log.stat().st_size - since)
        lines = _read_end(log, max(0, size)).decode(errors="replace").strip().splitlines()
    except OSError:
        lines = []
    if not lines:
        return f"It wrote nothing to its log, {log}."
    return "\n  ".join([f"Its log, {log}, ends:", *lines[-QUOTED_LINES:]])


def _read_end(log: Path, size: int) -> bytes:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read(2 * size)  # With room for what is being written meanwhile.
