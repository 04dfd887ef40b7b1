"""Ports for programs that bind them later."""

import contextlib
import itertools
import random
import socket

# Below those that the agent gives to replicas, and Linux to any socket that names none.
_OURS = range(10000, 20000)
_turns = itertools.count(random.SystemRandom().randrange(len(_OURS)))


def free_ports(count):
    """That many in a row."""
    for _ in _OURS:
        ports = [_OURS[next(_turns) % len(_OURS)] for _ in range(count)]
        with contextlib.suppress(OSError):
            for port in ports:
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            if ports == sorted(ports):
                return ports
    raise OSError(f"there are no {count} free ports in a row in {_OURS}")


def free_port():
    return free_ports(1)[0]
