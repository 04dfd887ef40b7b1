"""Reading what a session asks for, and handing it to the code that serves that kind."""

from __future__ import annotations

import json
import socket
from typing import TYPE_CHECKING, Any

from skerry_agent.sessions import frames
from skerry_agent.sessions.channel import Channel, HungUp, Refused

if TYPE_CHECKING:
    from skerry_agent.job_context import JobContext

_OPEN_SECONDS = 30.0


def serve(connection: socket.socket, job: JobContext) -> None:
    channel = Channel(connection)
    with connection, channel.answering():
        request = _read_request(channel)
        kind = request.get("kind")
        if kind == "presence":
            channel.ready()
            while True:
                channel.receive()
        elif kind == "exec":
            _execute(channel, request, job)
        else:
            raise Refused(f"This agent has no session of kind {kind!r}. Upgrade the agent.")


def _read_request(channel: Channel) -> dict[str, Any]:
    channel.connection.settimeout(_OPEN_SECONDS)
    kind, payload = channel.receive()
    channel.connection.settimeout(None)
    try:
        request = json.loads(payload)
    except (ValueError, RecursionError):
        request = None
    if kind != frames.OPEN or not isinstance(request, dict):
        raise Refused("A session must begin with an OPEN frame that holds a JSON object.")
    return request


def _execute(channel: Channel, request: dict[str, Any], job: JobContext) -> None:
    # Each kind imports its own code, since every session is a process that pays for it anew.
    from skerry_agent.sessions.command import command_of
    from skerry_agent.sessions.host_exec import HostProcess
    from skerry_agent.sessions.relay import Relay

    process = HostProcess(command_of(request, job), job.working_dir)
    try:
        channel.ready()
        Relay(channel, process).run()
    except HungUp:
        process.hang_up()
        raise
    channel.send_exit(process.exit_code())
    channel.linger()
