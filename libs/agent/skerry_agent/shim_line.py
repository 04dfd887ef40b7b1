"""How a runner reaches whichever shim there is."""

from __future__ import annotations

import contextlib
import socket
from typing import Any

from skerry_agent import link


class ShimLine:
    """The runner's end of the link. Shims come and go; the newest connection counts."""

    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.connection: socket.socket | None = None
        self._decoder = link.Decoder()

    def accept(self) -> None:
        self._hang_up()
        self.connection, _ = self.listener.accept()

    def receive(self) -> list[list[Any]]:
        data = b""
        if self.connection is not None:
            with contextlib.suppress(ConnectionError):
                data = self.connection.recv(link.RECEIVE_BYTES)
        if not data:
            self._hang_up()
        return self._decoder.feed(data)

    def tell(self, *message: object) -> None:
        link.tell(self.connection, *message)

    def close(self) -> None:
        self.listener.close()
        self._hang_up()

    def _hang_up(self) -> None:
        if self.connection is not None:
            self.connection.close()
        self.connection = None
        self._decoder = link.Decoder()
