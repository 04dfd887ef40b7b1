"""HTTP/1.1 to a shim, over whatever streams its transport gives."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping

import h11

from skerry_agent.protocol import SOCKET_NAME
from skerry_gateway.transport import HostError, Streams

CALL_SECONDS = 15
MAX_BODY_BYTES = 8 * 2**20
IDLE_CONNECTIONS = 4
READ_BYTES = 2**20

OpenSocket = Callable[[str], Awaitable[Streams]]


class _Connection:
    def __init__(self, streams: Streams) -> None:
        self._reader, self._writer = streams
        self._http = h11.Connection(h11.CLIENT)

    async def exchange(self, path: str, body: bytes | None) -> AsyncIterator[bytes]:
        """Send a request, and yield the reply's body as it comes."""
        headers = [("Host", "shim"), ("Content-Length", str(len(body or b"")))]
        head = h11.Request(method="GET" if body is None else "POST", target=path, headers=headers)
        events = (head, h11.Data(data=body or b""), h11.EndOfMessage())
        self._writer.write(b"".join(self._http.send(event) for event in events))
        await self._writer.drain()
        reply = await self._next_event()
        if not isinstance(reply, h11.Response):
            raise HostError("The agent closed the connection.")
        while isinstance(event := await self._next_event(), h11.Data):
            if reply.status_code != 200:
                raise HostError(
                    f"The agent refused {path}: {event.data[:400].decode(errors='replace')}"
                )
            yield event.data
        if reply.status_code != 200:
            raise HostError(f"The agent refused {path} with status {reply.status_code}.")

    def reset(self) -> bool:
        """Get ready for another request, if the connection can take one."""
        if self._http.their_state is not h11.DONE:
            return False
        self._http.start_next_cycle()
        return True

    @property
    def closed(self) -> bool:
        return self._reader.at_eof() or self._writer.is_closing()

    def close(self) -> None:
        self._writer.close()

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(READ_BYTES))
        except h11.RemoteProtocolError as error:
            raise HostError("The connection to the agent broke.") from error
        return event


class ShimHttp:
    def __init__(self, open_socket: OpenSocket) -> None:
        self._open_socket = open_socket
        self._idle: list[_Connection] = []
        self._closed = False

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
            if not (connection := self._idle.pop()).closed:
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
        if connection.reset() and len(self._idle) < IDLE_CONNECTIONS and not self._closed:
            self._idle.append(connection)
        else:
            connection.close()
        return bytes(reply)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HostError(f"The agent sent a message of more than {MAX_BODY_BYTES} bytes.")
