"""The gateway's end of one session with a running attempt."""

import asyncio
import json
from collections.abc import Mapping

from skerry_agent.sessions import frames
from skerry_gateway.transport import Streams

ANSWER_SECONDS = 30


class Refused(Exception):
    """There is no session. The message says why, for the SSH client's user."""


class JobSession:
    def __init__(self, streams: Streams) -> None:
        self._reader, self._writer = streams

    async def begin(self, request: Mapping[str, object]) -> None:
        """Raises Refused, or OSError if the attempt or its host went away."""
        payload = json.dumps(request).encode()
        if len(payload) > frames.MAX_PAYLOAD:
            raise Refused("The command is too long. Send it as a script on standard input.")
        async with asyncio.timeout(ANSWER_SECONDS):
            await self.send(frames.OPEN, payload)
            kind, reason = await self.receive()
        if kind != frames.READY:
            raise Refused(reason[:1000].decode(errors="replace"))

    async def send(self, kind: int, payload: bytes = b"") -> None:
        if self._writer.is_closing():
            raise ConnectionResetError("The session has ended.")
        self._writer.write(frames.encode(kind, payload))
        await self._writer.drain()

    async def receive(self) -> tuple[int, bytes]:
        """Raises OSError at the session's end."""
        try:
            kind, length = frames.HEADER.unpack(await self._reader.readexactly(frames.HEADER.size))
            if length > frames.MAX_PAYLOAD:
                raise ConnectionError("The job's agent sent a frame that is too long.")
            return kind, await self._reader.readexactly(length)
        except asyncio.IncompleteReadError:
            raise ConnectionResetError("The session has ended.") from None

    def close(self) -> None:
        self._writer.close()
