"""The deputy: serves SFTP and forwards for an agent that is not root, from a container of its own.

It is told at its start which container it serves and with whose rights, and takes no other order.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import traceback
from typing import NoReturn

from skerry_agent import processes
from skerry_agent.sessions import visits
from skerry_agent.sessions.channel import Channel
from skerry_agent.sessions.places import ContainerPlace, rights_of

SOCKET_NAME = "deputy.sock"

_LOOK_SECONDS = 0.25


def main(settings: str) -> None:
    pid, working_dir, witness = json.loads(settings)
    place = ContainerPlace(pid, working_dir, rights_of(witness))
    container = processes.look_up(pid)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(SOCKET_NAME)
    # Its folder admits only the agent's user.
    os.chmod(SOCKET_NAME, 0o666)
    listener.listen(256)
    listener.settimeout(_LOOK_SECONDS)
    # Its exit makes the engine end its children and remove its container.
    while container is not None and processes.is_alive(container):
        with contextlib.suppress(OSError), listener.accept()[0] as caller:
            if os.fork() == 0:
                listener.close()
                _serve(caller, place)


def _serve(caller: socket.socket, place: ContainerPlace) -> NoReturn:
    try:
        request, descriptors, _, _ = socket.recv_fds(caller, 4096, 1)
        if descriptors:
            channel = Channel(socket.socket(fileno=descriptors[0]))
            with channel.answering():
                visits.serve(channel, json.loads(request), place)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
