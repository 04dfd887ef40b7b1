"""A small HTTP server for pages that machines read: one request on each connection."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Final

import h11

from skerry.addresses import Address
from skerry_chassis.outages import report
from skerry_chassis.settings import StartupError

ASKING_SECONDS: Final = 10
ANSWERING_SECONDS: Final = 60
MOST_CONNECTIONS: Final = 256

Page = tuple[HTTPStatus, bytes]


async def close_at_end(server: asyncio.Server) -> None:
    """`serve_forever` would have a stalled client delay the service's end."""
    with contextlib.closing(server):
        await asyncio.Event().wait()


class PageServer:
    def __init__(self, answer: Callable[[h11.Request], Awaitable[Page]]) -> None:
        self._answer = answer
        self._connections = 0

    async def on_socket(self, path: str) -> asyncio.Server:
        return await asyncio.start_unix_server(self._talk, path)

    async def on_port(
        self, host: str, port: int, tls: ssl.SSLContext | None = None
    ) -> asyncio.Server:
        handshake = ASKING_SECONDS if tls else None
        try:
            return await asyncio.start_server(
                self._talk, host, port, ssl=tls, ssl_handshake_timeout=handshake
            )
        except OSError as error:
            raise StartupError(
                f"Cannot listen on {Address(host, port)}. Is it in use, or not an address of "
                f"this machine? ({error.strerror})"
            ) from error

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections += 1
        try:
            # asyncio would log a cancellation at exit as a fault.
            with contextlib.suppress(OSError, h11.ProtocolError, asyncio.CancelledError):
                if self._connections <= MOST_CONNECTIONS:
                    await self._exchange(reader, writer)
                async with asyncio.timeout(ANSWERING_SECONDS):
                    writer.close()
                    await writer.wait_closed()
        finally:
            writer.transport.abort()
            self._connections -= 1

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        http = h11.Connection(h11.SERVER)
        async with asyncio.timeout(ASKING_SECONDS):
            while (request := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await reader.read(65536))
        if not isinstance(request, h11.Request):
            return
        async with asyncio.timeout(ANSWERING_SECONDS):
            status, body = await self._page(request)
        headers = [
            ("content-type", "text/plain; version=0.0.4; charset=utf-8"),
            ("content-length", str(len(body))),
            ("connection", "close"),
        ]
        head = h11.Response(status_code=status, reason=status.phrase, headers=headers)
        writer.write(http.send(head))
        writer.write(body if request.method != b"HEAD" else b"")

    async def _page(self, request: h11.Request) -> Page:
        try:
            return await self._answer(request)
        except Exception as error:
            report("serving metrics", error)
            return HTTPStatus.SERVICE_UNAVAILABLE, b"Metrics cannot be read now. Try again.\n"
