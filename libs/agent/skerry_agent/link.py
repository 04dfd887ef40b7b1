"""The link between the shim and one runner: lines of JSON on a socket in the attempt's folder.

The shim binds the socket and connects before it hands the listener to the forker. So the socket
takes connections exactly as long as a runner is alive or on its way, and works as the attempt's
lock. Runners outlive upgrades: add messages, and never change one. Unknown ones are ignored.
"""

from __future__ import annotations

import contextlib
import json
import socket
from typing import Any, Final

# To the runner. The first connection begins with START.
START: Final = "start"  # with the Start and the Anchor
STOP: Final = "stop"  # with whether to abort
INTERRUPT: Final = "interrupt"
RECLAIM: Final = "reclaim"  # with the seconds that the job has to end
RELEASE: Final = "release"
DEADLINE: Final = "deadline"  # with the time
IDLE: Final = "idle"  # with why the job is to end
WATCH: Final = "watch"  # with a size: say GREW, once, when the output is longer

# To the shim. A runner tells of its end by journaling it and closing the link.
REFUSED: Final = "refused"  # with the reason why no claim could be made
CLAIMED: Final = "claimed"
PROGRESS: Final = "progress"  # with what the runner is busy with before the job runs
RUNNING: Final = "running"
GREW: Final = "grew"  # with the size
HEALTH: Final = "health"  # with the Health
SUBJECT: Final = "subject"  # with the Subject

RECEIVE_BYTES: Final = 65536


def encode(*message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def tell(connection: socket.socket | None, *message: object) -> None:
    """Send a short message. A peer that is gone shows on the reading side."""
    if connection is not None:
        with contextlib.suppress(OSError):
            connection.send(encode(*message), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


class Decoder:
    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[list[Any]]:
        self._partial += data
        if b"\n" not in data:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [json.loads(line) for line in lines]
