"""A connection that is attached to a container's standard streams."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from skerry_agent.docker import Engine

_HEADER_BYTES = 8
_STDOUT = 1
_READ_BYTES = 256 * 1024
_MAX_LINE_BYTES = 16 * 1024
_TIMEOUT_SECONDS = 60.0


class Stream:
    def __init__(self, engine: Engine, container_id: str, stdin: bool) -> None:
        query = f"stream=1&stdout=1&stderr=1&stdin={int(stdin)}"
        self.socket = engine.hijack(f"/containers/{container_id}/attach?{query}")
        self.socket.settimeout(_TIMEOUT_SECONDS)
        self._header = b""
        self._left = 0
        self._is_stdout = True
        self._line = b""

    def read(self, on_stdout: Callable[[bytes], None], on_stderr: Callable[[bytes], None]) -> bool:
        """Pass on what has come, and return whether more may."""
        data = b""
        with contextlib.suppress(OSError):
            data = self.socket.recv(_READ_BYTES)
        position = 0
        while position < len(data):
            piece = data[position : position + (self._left or _HEADER_BYTES - len(self._header))]
            position += len(piece)
            if self._left:
                self._left -= len(piece)
                (on_stdout if self._is_stdout else on_stderr)(piece)
            elif len(header := self._header + piece) < _HEADER_BYTES:
                self._header = header
            else:
                self._header, self._is_stdout = b"", header[0] == _STDOUT
                self._left = int.from_bytes(header[4:], "big")
        return bool(data)

    def lines(self, piece: bytes) -> list[str]:
        """The lines that this piece completes."""
        *lines, rest = (self._line + piece).split(b"\n")
        self._line = rest[:_MAX_LINE_BYTES]
        return [line.decode(errors="replace") for line in lines]
