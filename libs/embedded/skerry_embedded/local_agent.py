"""The local fleet's agent. The gateway starts it; only a full stop of the server ends it."""

import os
import subprocess
import sys

from skerry_agent.protocol import BUNDLE_NAME, PID_NAME
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import Home
from skerry_embedded.processes import Process


def find_shim(home: Home) -> Process | None:
    try:
        process = Process.find(int((home.local_agent / PID_NAME).read_text()))
    except (OSError, ValueError):
        return None
    return process if process and BUNDLE_NAME.encode() in process.command_line() else None


def stop(home: Home) -> None:
    """End the local jobs as interrupted, and then the shim."""
    program = home.local_agent / BUNDLE_NAME
    if not program.exists():
        return
    stopped = subprocess.run(
        [sys.executable, "-I", program, "stop", home.local_agent],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # A second Ctrl-C must not leave jobs half stopped.
    )
    if stopped.returncode != 0:
        said = os.fsdecode(stopped.stdout).strip()[-1000:]
        raise ServerError(f"The local agent did not stop, so jobs may still be running: {said}")
