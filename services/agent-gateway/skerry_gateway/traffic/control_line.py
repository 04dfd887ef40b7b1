"""Orders to an OpenSSH master over its control socket, in the protocol of its PROTOCOL.mux.

`ssh -O` would do the same, at the cost of a process for each order.
"""

import asyncio
import contextlib
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from skerry_gateway.transport import HostError, Streams, printable

# In two legs, since a pause of the gateway's own can use up one.
ORDER_SECONDS: Final = (4, 1)
_VERSION: Final = 4
_HELLO, _ALIVE, _TERMINATE, _OPEN, _CLOSE = 1, 0x10000004, 0x10000005, 0x10000006, 0x10000007
_OK: Final = 0x80000001
_LOCAL_FORWARD: Final = 1
_UNIX_SOCKET: Final = 2**32 - 2


class Hung(HostError):
    pass


class ControlLine:
    """The master answers in order, so one caller at a time may use it."""

    def __init__(self, streams: Streams) -> None:
        self._reader, self._writer = streams
        self._replies: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._writer.write(_string(_numbers(_HELLO, _VERSION)))
        self.end = asyncio.create_task(self._listen())  # Done when the master has gone.

    @classmethod
    async def open(cls, path: Path) -> "ControlLine | None":
        with contextlib.suppress(OSError):
            return cls(await asyncio.open_unix_connection(path))
        return None

    def close(self) -> None:
        self.end.cancel()
        self._writer.close()

    async def forward(self, ports: Mapping[str, int]) -> None:
        """From each socket's path to a port on the host's loopback."""
        if refusals := await self._order([_forwarding(_OPEN, *one) for one in ports.items()]):
            raise HostError(f"`ssh` cannot forward requests: {refusals[0]}")

    async def cancel(self, ports: Mapping[str, int]) -> None:
        """Connections that are open stay so. A forward that is not there is no fault."""
        await self._order([_forwarding(_CLOSE, *one) for one in ports.items()])

    async def ping(self) -> None:
        await self._order([_numbers(_ALIVE, 0)])

    async def terminate(self) -> None:
        await self._order([_numbers(_TERMINATE, 0)])

    async def _order(self, orders: Sequence[bytes]) -> list[str]:
        """Returns the reasons for those that were refused."""
        replies: list[bytes] = []
        if not self.end.done():
            self._writer.write(b"".join(map(_string, orders)))
        for seconds in ORDER_SECONDS:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while len(replies) < len(orders):
                        replies.append(await self._next_reply())
        if len(replies) < len(orders):
            raise Hung(f"`ssh` did not answer within {sum(ORDER_SECONDS)} seconds.")
        refused = (one for one in replies if not one.startswith(_numbers(_OK)))
        return [printable(one[12:].decode(errors="replace")) for one in refused]

    async def _next_reply(self) -> bytes:
        if (reply := await self._replies.get()) is None:
            self._replies.put_nowait(None)
            raise HostError("The SSH connection for requests broke.")
        return reply

    async def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                size = int.from_bytes(await self._reader.readexactly(4))
                if not (packet := await self._reader.readexactly(size)).startswith(
                    _numbers(_HELLO)
                ):
                    self._replies.put_nowait(packet)
        self._replies.put_nowait(None)


def _forwarding(verb: int, path: str, port: int) -> bytes:
    source = _string(path.encode()) + _numbers(_UNIX_SOCKET)
    return _numbers(verb, 0, _LOCAL_FORWARD) + source + _string(b"127.0.0.1") + _numbers(port)


def _numbers(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}I", *numbers)


def _string(data: bytes) -> bytes:
    return _numbers(len(data)) + data
