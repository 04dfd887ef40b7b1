"""Holding the first requests of a service that has no replica, until one can take them."""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from skerry_gateway.traffic.clusters import LOOPBACK, Address
from skerry_gateway.transport import Streams

HOLD_SECONDS: Final = 600
MOST_HELD: Final = 256
MOST_HELD_IN_ALL: Final = 2048
# The rest of a request waits with its sender.
READ_AHEAD_BYTES: Final = 64 << 10


class Holder:
    """Envoy sends one request at a time on a connection, so it need not understand HTTP."""

    _held_in_all = 0

    def __init__(self, path: Path, on_request: Callable[[], None]) -> None:
        self.path = path
        self.held = 0
        # The connections that it is passing on to each replica.
        self.passing: Counter[Address] = Counter()
        self._on_request = on_request
        self._replicas: Sequence[Address] = ()
        self._may_go = asyncio.Event()
        self._server: asyncio.Server | None = None

    async def open(self) -> None:
        self._server = await asyncio.start_unix_server(self._take, self.path, backlog=MOST_HELD)

    def close(self) -> None:
        """What it is passing on goes on. What it holds is refused."""
        if self._server:
            self._server.close()
        self.path.unlink(missing_ok=True)
        self._may_go.set()

    def release_to(self, replicas: Sequence[Address], *, keeps_holding: bool) -> None:
        self._replicas = replicas
        if replicas or not keeps_holding:
            self._may_go.set()
        else:
            self._may_go.clear()

    async def _take(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if self.held >= MOST_HELD or Holder._held_in_all >= MOST_HELD_IN_ALL:
                await _refuse((reader, writer), "Too many requests are waiting for it to start.")
            elif (first := await self._hold(reader)) is None:
                return
            elif self._replicas:
                await self._pass_on(first, (reader, writer))
            else:
                await _refuse((reader, writer), "It did not start in time.")

    async def _hold(self, reader: asyncio.StreamReader) -> bytes | None:
        """What has come of the request, or nothing if its sender has given up."""
        first = bytearray()

        async def await_end() -> None:
            while data := await reader.read(READ_AHEAD_BYTES):
                first.extend(data)
                if len(first) >= READ_AHEAD_BYTES:
                    await asyncio.Event().wait()

        self.held += 1
        Holder._held_in_all += 1
        self._on_request()
        waits = [asyncio.create_task(await_end()), asyncio.create_task(self._await_replica())]
        try:
            done, _ = await asyncio.wait(waits, timeout=HOLD_SECONDS, return_when="FIRST_COMPLETED")
        finally:
            self.held -= 1
            Holder._held_in_all -= 1
            for wait in waits:
                wait.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
        return None if waits[0] in done else bytes(first)

    async def _await_replica(self) -> None:
        while not self._may_go.is_set():
            await self._may_go.wait()

    async def _pass_on(self, first: bytes, envoy: Streams) -> None:
        address = min(self._replicas, key=self.passing.__getitem__)
        self.passing[address] += 1
        try:
            reader, writer = await _connect(address)
            with contextlib.closing(writer):
                writer.write(first)
                await asyncio.gather(_copy(envoy[0], writer), _copy(reader, envoy[1]))
        finally:
            self.passing -= Counter([address])


async def _connect(address: Address) -> Streams:
    if isinstance(address, str):
        return await asyncio.open_unix_connection(address)
    return await asyncio.open_connection(LOOPBACK, address)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError, RuntimeError):
        while data := await source.read(READ_AHEAD_BYTES):
            sink.write(data)
            await sink.drain()


async def _refuse(envoy: Streams, why: str) -> None:
    body = json.dumps({"error": {"message": f"The service has no ready replica. {why}"}})
    head = "Content-Type: application/json\r\nRetry-After: 10\r\nConnection: close"
    reply = (
        f"HTTP/1.1 503 Service Unavailable\r\n{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    reader, writer = envoy
    # Envoy takes a reply only after it has begun its request, and before the connection closes.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.1):
            await reader.read(READ_AHEAD_BYTES)
    writer.write(reply.encode())
    async with asyncio.timeout(5):
        while await reader.read(READ_AHEAD_BYTES):
            pass
