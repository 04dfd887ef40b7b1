"""A port on this host for one replica."""

from __future__ import annotations

import contextlib
import random
import socket

from skerry_agent.shell import StartFailed

LOOPBACK = "127.0.0.1"
# Below the ports that Linux gives to outgoing connections, which could take one before the job.
_AUTOMATIC = range(20000, 30000)
_TRIES = 200


def reserve(wanted: int) -> tuple[int, socket.socket]:
    """The port, and a lock that keeps other runners off it until it is closed."""
    for port in [wanted] if wanted else random.sample(_AUTOMATIC, _TRIES):
        lock = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError), socket.socket() as trial:
            # An abstract name has the same scope as a port: the network namespace.
            lock.bind(f"\0skerry-port-{port}")
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((LOOPBACK, port))
            return port, lock
        lock.close()
    if wanted:
        raise StartFailed(
            f"Port {wanted} is taken on the host, or closed to the agent's user. "
            "Use `port: auto`, and listen on $PORT."
        )
    raise StartFailed(f"The host has no free port from {_AUTOMATIC[0]} to {_AUTOMATIC[-1]}.")
