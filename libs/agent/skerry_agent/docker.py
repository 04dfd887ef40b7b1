"""A blocking client of the Docker Engine API, with one connection for each request.

Paths carry no API version, since no one version is accepted by both old and new engines.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import socket
from collections.abc import Iterator, Mapping
from typing import Any

UNREACHABLE = 0

_TIMEOUT_SECONDS = 60.0
_PROBE_SECONDS = 3.0
_MAX_JSON_BYTES = 16 * 1024 * 1024
_MAX_HEAD_BYTES = 16 * 1024
_SYSTEM_SOCKET = "/var/run/docker.sock"


class DockerError(Exception):
    """`status` is the engine's HTTP status, or UNREACHABLE if it gave no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


class Engine:
    def __init__(self, socket_path: str, timeout: float | None = _TIMEOUT_SECONDS) -> None:
        """The timeout bounds each wait for the engine, not a whole response."""
        self.socket_path = socket_path
        self._timeout = timeout

    def json(self, method: str, path: str, body: object = None) -> Any:
        """The decoded reply, or None where it is empty."""
        with self.open(method, path, body) as response, self._reporting():
            content = response.read(_MAX_JSON_BYTES)
            return json.loads(content) if content else None

    def open(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> http.client.HTTPResponse:
        """A successful response, which the caller closes. A body of bytes is sent as it is."""
        with self.send(method, path, body, headers) as connection, self._reporting():
            response = http.client.HTTPResponse(connection, method=method)
            response.begin()
            if response.status >= 400:
                with response:
                    raise _refusal(response.status, response.read(_MAX_HEAD_BYTES))
            return response

    def hijack(self, path: str, body: object = None) -> socket.socket:
        """POST, and return the connection as a raw stream, blocking and with no timeout."""
        connection = self.send("POST", path, body, {"Connection": "Upgrade", "Upgrade": "tcp"})
        with contextlib.ExitStack() as on_failure, self._reporting():
            on_failure.enter_context(connection)
            status = int(_read_head(connection)[9:12])
            if status >= 400:
                raise _refusal(status, connection.recv(_MAX_HEAD_BYTES))
            on_failure.pop_all()
        connection.settimeout(None)
        return connection

    def send(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> socket.socket:
        """Make a request and leave its answer unread."""
        if not isinstance(body, bytes):
            body = b"" if body is None else json.dumps(body).encode()
        fields = {
            "Host": "docker",
            "Connection": "close",
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
            **(headers or {}),
        }
        lines = [f"{method} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items()), "", ""]
        with contextlib.ExitStack() as on_failure, self._reporting():
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(self._timeout)
            connection.connect(self.socket_path)
            connection.sendall("\r\n".join(lines).encode() + body, socket.MSG_NOSIGNAL)
            on_failure.pop_all()
        return connection

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise DockerError(UNREACHABLE, _explain(self.socket_path, error)) from None


def find_socket() -> str:
    """Where this host's engine listens, or would."""
    if address := os.environ.get("DOCKER_HOST"):
        if not address.startswith("unix://"):
            raise DockerError(
                UNREACHABLE,
                "DOCKER_HOST is not a unix:// address, and jobs need an engine on the host itself. "
                "Unset it, or point it at the engine's socket.",
            )
        return address.removeprefix("unix://")
    usual = (_SYSTEM_SOCKET, f"/run/user/{os.getuid()}/docker.sock")
    return next((path for path in usual if os.access(path, os.W_OK)), _SYSTEM_SOCKET)


def probe() -> str:
    """What keeps this host from running containers, with its remedy. Empty if nothing does."""
    try:
        Engine(find_socket(), _PROBE_SECONDS).open("GET", "/_ping").close()
    except DockerError as error:
        if error.status == UNREACHABLE:
            return error.message
        return f"Docker reports an error: {error.message}. Check `docker info` on the host."
    return ""


def _read_head(connection: socket.socket) -> bytes:
    # Byte by byte, since what follows belongs to the stream.
    head = bytearray()
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := connection.recv(1)) or len(head) > _MAX_HEAD_BYTES:
            raise ConnectionResetError
        head += byte
    return bytes(head)


def _refusal(status: int, content: bytes) -> DockerError:
    try:
        message = str(json.loads(content)["message"])
    except (ValueError, KeyError, TypeError):
        message = content.decode(errors="replace")
    return DockerError(status, message.strip() or f"HTTP status {status}")


def _explain(path: str, error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return f"Docker is not installed or not running: there is no {path}. Install or start it."
    if isinstance(error, PermissionError):
        return (
            f"The agent's user may not use Docker's socket, {path}. "
            "Add that user to the `docker` group."
        )
    if isinstance(error, ConnectionRefusedError):
        return f"Docker is not running: nothing listens on {path}. Start it."
    return f"Docker did not answer on {path}. Check `docker info` on the host, or restart Docker."
