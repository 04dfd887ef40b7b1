"""As much of HTTP/1.1 as the shim speaks, on one connection."""

from __future__ import annotations

import asyncio
import socket
from http import HTTPStatus
from typing import NamedTuple

from skerry_agent.protocol import MAX_BODY_BYTES

_MAX_HEAD_BYTES = 16384
_RECEIVE_BYTES = 65536


class Request(NamedTuple):
    method: str
    path: str
    query: str
    body: bytes
    keep_alive: bool


class Unreadable(Exception):
    """A request after which the connection is of no more use."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._loop = asyncio.get_running_loop()
        self._buffer = bytearray()

    async def read_request(self) -> Request:
        """Raises EOFError when the client has left."""
        while (end := self._buffer.find(b"\r\n\r\n", 0, _MAX_HEAD_BYTES)) < 0:
            if len(self._buffer) >= _MAX_HEAD_BYTES:
                raise Unreadable(HTTPStatus(431), "The request's headers are too long.")
            await self._receive()
        first, *lines = self._take(end + 4).decode("latin-1").rstrip().split("\r\n")
        words = first.split(" ")
        if len(words) != 3 or not words[2].startswith("HTTP/1."):
            raise Unreadable(HTTPStatus.BAD_REQUEST, "The shim speaks HTTP/1.1.")
        pairs = (line.lower().partition(":") for line in lines)
        headers = {name: value.strip() for name, _, value in pairs}

        length = _body_length(headers)
        if headers.get("expect") == "100-continue":
            await self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
        while len(self._buffer) < length:
            await self._receive()
        keep_alive = words[2] == "HTTP/1.1" and headers.get("connection") != "close"
        path, _, query = words[1].partition("?")
        return Request(words[0], path, query, self._take(length), keep_alive)

    async def reply(self, status: HTTPStatus, content_type: str, parts: list[bytes]) -> None:
        head = _head(status, content_type, f"Content-Length: {sum(map(len, parts))}")
        if sum(map(len, parts)) <= _RECEIVE_BYTES:
            await self._send(b"".join([head, *parts]))
        else:
            for part in filter(None, (head, *parts)):
                await self._send(part)

    async def begin_chunks(self, content_type: str) -> None:
        await self._send(_head(HTTPStatus.OK, content_type, "Transfer-Encoding: chunked"))

    async def send_chunk(self, data: bytes) -> None:
        await self._send(b"%x\r\n%s\r\n" % (len(data), data))

    async def wait_until_closed(self) -> None:
        while await self._loop.sock_recv(self._peer, 4096):
            pass

    async def _send(self, data: bytes) -> None:
        await self._loop.sock_sendall(self._peer, data)

    async def _receive(self) -> None:
        data = await self._loop.sock_recv(self._peer, _RECEIVE_BYTES)
        if not data:
            raise EOFError
        self._buffer += data

    def _take(self, count: int) -> bytes:
        taken = bytes(memoryview(self._buffer)[:count])
        self._buffer = self._buffer[count:]
        return taken


def _body_length(headers: dict[str, str]) -> int:
    length = headers.get("content-length", "0")
    if "transfer-encoding" in headers or not length.isdecimal():
        raise Unreadable(HTTPStatus.LENGTH_REQUIRED, "Send the body with a Content-Length.")
    if len(length) > 18 or int(length) > MAX_BODY_BYTES:
        raise Unreadable(HTTPStatus(413), f"A body holds at most {MAX_BODY_BYTES} bytes.")
    return int(length)


def _head(status: HTTPStatus, content_type: str, framing: str) -> bytes:
    lines = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n{framing}"
    return lines.encode() + b"\r\n\r\n"
