"""Powers a rented machine off once nobody needs it: `dead_man.py AGENT_FOLDER SECONDS`.

User data installs this file alone, and root runs it. It only reads what the agent leaves on disk,
so it works when the agent is dead, or never came.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import time
from pathlib import Path

RESULT_SECONDS = 24 * 3600.0
LOOK_SECONDS = 10.0


class Switch:
    """It compares files' times only with each other, so a wrong clock does not trip it."""

    def __init__(self, folder: Path, seconds: float, now: float) -> None:
        self._folder = folder
        self._seconds = seconds
        self._signs: dict[Path, int] = {}
        self._quiet_since = now

    def is_due(self, now: float) -> bool:
        # A runner writes its journal every few seconds, which then stays until the control plane
        # has the result. The shim touches `contact` as the gateway calls.
        journals = _times(self._folder, "attempts/*/journal")
        signs = {**journals, **_times(self._folder, "contact")}
        if signs != self._signs:
            self._signs, self._quiet_since = signs, now
        patience = max(self._seconds, RESULT_SECONDS) if journals else self._seconds
        return now - self._quiet_since >= patience


def _times(folder: Path, pattern: str) -> dict[Path, int]:
    times = {}
    with contextlib.suppress(OSError):
        for path in folder.glob(pattern):
            with contextlib.suppress(OSError):
                times[path] = path.lstat().st_mtime_ns
    return times


def main(folder: Path, seconds: float) -> None:
    switch = Switch(folder, seconds, time.monotonic())
    while not switch.is_due(time.monotonic()):
        time.sleep(min(LOOK_SECONDS, seconds / 4))
    print("No job runs and the gateway has not called, so this machine is ending.", flush=True)
    subprocess.run(["systemctl", "poweroff", "--ignore-inhibitors"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
