"""The sessions that this process serves from within the job's place: SFTP and forwards."""

from __future__ import annotations

from typing import Any

from skerry_agent.sessions import forwards, frames, sftp
from skerry_agent.sessions.channel import Channel, Refused
from skerry_agent.sessions.places import Place
from skerry_agent.sessions.relay import Relay

_MAX_SOCKET_PATH = 107


def checked(request: dict[str, Any]) -> dict[str, Any]:
    if request["kind"] == "sftp":
        return {"kind": "sftp"}
    port, path = request.get("port"), request.get("path")
    if type(port) is int and 0 < port < 65536:
        return {"kind": "connect", "port": port}
    if isinstance(path, str) and path.isprintable() and 0 < len(path) <= _MAX_SOCKET_PATH:
        return {"kind": "connect", "path": path}
    raise Refused(
        "A forward needs a port from 1 to 65535, "
        f"or a socket's path of up to {_MAX_SOCKET_PATH} bytes."
    )


def serve(channel: Channel, request: dict[str, Any], place: Place) -> None:
    if request["kind"] == "sftp":
        server = sftp.Server()
        place.enter_files()
        channel.ready()
        code = server.run(channel)
        channel.send(frames.EOF)
        channel.send_exit(code)
    else:
        if "port" in request:
            forward = forwards.to_port(place, request["port"])
        else:
            forward = forwards.to_path(place, request["path"])
        channel.ready()
        Relay(channel, forward).run()
    channel.linger()
