"""Reading what a session asks for, and handing it to the code that serves that kind.

Each kind imports only its own code, since every session is a process that pays for it anew.
"""

from __future__ import annotations

import json
import os
import socket
from typing import TYPE_CHECKING, Any

from skerry_agent.sessions import frames
from skerry_agent.sessions.channel import Channel, HungUp, Refused
from skerry_agent.sessions.command import command_of
from skerry_agent.sessions.relay import Relay

if TYPE_CHECKING:
    from skerry_agent.job_context import JobContext
    from skerry_agent.sessions.container_exec import ContainerProcess
    from skerry_agent.sessions.host_exec import HostProcess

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
        elif kind not in ("exec", "sftp", "connect"):
            raise Refused(f"This agent has no session of kind {kind!r}. Upgrade the agent.")
        elif job.container_id:
            _serve_in_container(channel, request, job)
        else:
            _serve_on_host(channel, request, job)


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


def _serve_on_host(channel: Channel, request: dict[str, Any], job: JobContext) -> None:
    if request["kind"] == "exec":
        from skerry_agent.sessions.host_exec import HostProcess

        _attend(channel, HostProcess(command_of(request, job), job.working_dir))
    else:
        from skerry_agent.sessions import places, visits

        visits.serve(
            channel, visits.checked(request), places.Place(job.runner_pid, job.working_dir)
        )


def _serve_in_container(channel: Channel, request: dict[str, Any], job: JobContext) -> None:
    from skerry_agent.docker import DockerError
    from skerry_agent.sessions.container_exec import ContainerProcess

    try:
        if request["kind"] != "exec":
            _visit_container(channel, request, job)
        elif job.shell:
            _attend(channel, ContainerProcess(command_of(request, job), job))
        else:
            raise Refused("The job's image has no shell. Use an image that has /bin/sh.")
    except DockerError as error:
        raise Refused(f"Docker could not open the session: {error.message}") from None


def _visit_container(channel: Channel, request: dict[str, Any], job: JobContext) -> None:
    from skerry_agent.sessions import container_exec, places, visits

    request = visits.checked(request)
    if os.geteuid() == 0:
        rights = places.NO_RIGHTS
        # A port has no permissions, and asking the engine for the job's rights takes time.
        if "port" not in request:
            with container_exec.witness(job) as pid:
                rights = places.rights_of(pid)
        place = places.ContainerPlace(container_exec.first_pid(job), job.working_dir, rights)
        visits.serve(channel, request, place)
    else:
        from skerry_agent.sessions import delegation

        delegation.hand_over(channel, request, job)


def _attend(channel: Channel, process: HostProcess | ContainerProcess) -> None:
    try:
        channel.ready()
        Relay(channel, process).run()
    except HungUp:
        process.hang_up()
        raise
    channel.send_exit(process.exit_code())
    channel.linger()
