"""HTTP/1.1 to a shim, over whatever streams its transport gives."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping

import httptools

from skerry_agent.protocol import SOCKET_NAME
from skerry_gateway.transport import HostError, Streams

CALL_SECONDS = 15
MAX_BODY_BYTES = 8 * 2**20
IDLE_CONNECTIONS = 4
READ_BYTES = 2**20

OpenSocket = Callable[[str], Awaitable[Streams]]


class _Reply:
    """What the parser has made of the bytes so far."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.pieces: list[bytes] = []
        self.status = 0
        self.is_whole = self.keeps_alive = False

    def on_headers_complete(self) -> None:
        self.status = self.parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self.pieces.append(data)

    def on_message_complete(self) -> None:
        self.is_whole, self.keeps_alive = True, self.parser.should_keep_alive()


class _Connection:
    def __init__(self, streams: Streams) -> None:
        self._reader, self._writer = streams
        self._reply = _Reply()

    async def exchange(self, path: str, body: bytes | None) -> AsyncIterator[bytes]:
        """Send a request, and yield the reply's body as it comes."""
        method, body = ("GET", b"") if body is None else ("POST", body)
        head = f"{method} {path} HTTP/1.1\r\nHost: shim\r\nContent-Length: {len(body)}\r\n\r\n"
        reply, head_bytes = self._reply, 0
        reply.status, reply.is_whole = 0, False
        self._writer.write(head.encode() + body)
        await self._writer.drain()
        while not reply.is_whole:
            size = await self._read()
            if not reply.status:
                _check_size(head_bytes := head_bytes + size)
            data, reply.pieces = b"".join(reply.pieces), []
            if reply.status != 200 and (data or reply.is_whole):
                said = data[:400].decode(errors="replace") or f"status {reply.status}"
                raise HostError(f"The agent refused {path}: {said}")
            if data:
                yield data

    @property
    def is_reusable(self) -> bool:
        is_open = not (self._reader.at_eof() or self._writer.is_closing())
        return is_open and self._reply.keeps_alive

    def close(self) -> None:
        self._writer.close()

    async def _read(self) -> int:
        if not (data := await self._reader.read(READ_BYTES)):
            raise HostError("The connection to the agent broke.")
        try:
            self._reply.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise HostError("The connection to the agent broke.") from error
        return len(data)


class ShimHttp:
    def __init__(self, open_socket: OpenSocket) -> None:
        self._open_socket = open_socket
        self._idle: list[_Connection] = []
        self._closed = False
        self.answer_time = time.monotonic()

    async def call(
        self,
        path: str,
        request: bytes | Mapping[str, object] | None = None,
        seconds: float | None = None,
    ) -> bytes:
        """GET, or with a request, POST it: bytes as they are, and anything else as JSON."""
        body = (
            json.dumps(request, ensure_ascii=False).encode()
            if isinstance(request, Mapping)
            else request
        )
        seconds = seconds or CALL_SECONDS
        try:
            async with asyncio.timeout(seconds):
                return await self._call(await self._connection(), path, body)
        except TimeoutError:
            raise HostError(
                f"The agent did not answer within {seconds:g} seconds. Check the host's load."
            ) from None

    async def lines(self, path: str) -> AsyncGenerator[bytes]:
        """Follow an endless reply."""
        connection = _Connection(await self._open_socket(SOCKET_NAME))
        partial = b""
        try:
            async for data in connection.exchange(path, None):
                *lines, partial = (partial + data).split(b"\n")
                _check_size(len(partial))
                for line in lines:
                    yield line
        finally:
            connection.close()

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    async def _connection(self) -> _Connection:
        while self._idle:
            if (connection := self._idle.pop()).is_reusable:
                return connection
            connection.close()
        return _Connection(await self._open_socket(SOCKET_NAME))

    async def _call(self, connection: _Connection, path: str, body: bytes | None) -> bytes:
        reply = bytearray()
        try:
            async for data in connection.exchange(path, body):
                reply += data
                _check_size(len(reply))
        except BaseException:
            connection.close()
            raise
        self.answer_time = time.monotonic()
        if connection.is_reusable and len(self._idle) < IDLE_CONNECTIONS and not self._closed:
            self._idle.append(connection)
        else:
            connection.close()
        return bytes(reply)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HostError(f"The agent sent a message of more than {MAX_BODY_BYTES} bytes.")
