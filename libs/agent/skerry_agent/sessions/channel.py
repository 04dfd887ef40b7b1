"""The agent's end of one session's socket."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Iterator

from skerry_agent.sessions import frames

_LINGER_SECONDS = 10.0


class Refused(Exception):
    """The session cannot open. The message gives the cause and the remedy."""


class HungUp(Exception):
    """The gateway has closed the session, or sent what is no frame."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.is_open = False

    def ready(self) -> None:
        self.is_open = True
        self.send(frames.READY)

    def send(self, kind: int, payload: bytes = b"") -> None:
        try:
            self.connection.sendall(frames.encode(kind, payload))
        except OSError:
            raise HungUp from None

    def receive(self) -> tuple[int, bytes]:
        """Reads nothing beyond the frame, so that another process can take the socket over."""
        kind, length = frames.HEADER.unpack(self._read(frames.HEADER.size))
        if length > frames.MAX_PAYLOAD:
            raise HungUp
        return kind, self._read(length)

    def send_exit(self, code: int) -> None:
        self.send(frames.EXIT, b'{"code": %d}' % code)

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """Tell the gateway of whatever keeps the session from opening."""
        with contextlib.suppress(HungUp):
            try:
                yield
            except (Refused, OSError) as error:
                reason = str(error)
                if isinstance(error, OSError):
                    reason = f"The job's host could not serve the session: {error}. Try again."
                if not self.is_open:
                    self.send(frames.REFUSED, reason[:4096].encode(errors="replace"))
                    self.linger()

    def linger(self) -> None:
        """Closing with input unread would reset the socket, and could lose our last frames."""
        deadline = time.monotonic() + _LINGER_SECONDS
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            while (left := deadline - time.monotonic()) > 0:
                self.connection.settimeout(left)
                if not self.connection.recv(frames.MAX_PAYLOAD):
                    return

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            try:
                piece = self.connection.recv(size - len(data))
            except OSError:
                raise HungUp from None
            if not piece:
                raise HungUp
            data += piece
        return bytes(data)
