"""The agent's folder: what lies where, who may touch it, and how to write there safely."""

from __future__ import annotations

import fcntl
import os
import sys
from pathlib import Path
from typing import Literal

from skerry_agent import protocol

# Runners are forks of the forker, so both have the role "runner" on their command line.
Role = Literal["shim", "runner"]


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.attempts = root / "attempts"
        self.tombstones = root / "tombstones"
        self.trash = root / "trash"
        self.uploads = root / "uploads"
        self.host_id = root / "host_id"
        # Touched as the gateway calls, for the dead man's switch.
        self.contact = root / "contact"
        # Beside the folder, so that it outlasts it.
        self.notice_settings = root.with_name(protocol.NOTICE_NAME)
        self.log = root / "shim.log"
        self.pid = root / protocol.PID_NAME
        self.socket = root / protocol.SOCKET_NAME
        # Held by whoever is in charge of the attempts: the shim, or `stop` in its place.
        self.shim_lock = root / "shim.lock"
        # Held by `start` and `stop`, so that they take turns.
        self.command_lock = root / "command.lock"
        # The uploaded bundle can change at any time; this copy only while no shim lives.
        self.live_bundle = root / "live" / protocol.BUNDLE_NAME

    def command_line(self, role: Role) -> list[str]:
        flags = ["-I", "-S", "-X", "utf8"]
        return [sys.executable, *flags, str(self.live_bundle), role, str(self.root)]

    def runner_socket(self, attempt_id: str) -> str:
        """Relative to the root, since a socket's address holds at most 107 bytes."""
        return f"{self.attempts.name}/{attempt_id}/runner.sock"


def open_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_file(path: Path, content: bytes) -> None:
    draft = path.with_name(path.name + ".new")
    draft.write_bytes(content)
    sync(draft)
    draft.replace(path)
