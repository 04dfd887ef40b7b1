"""Reading Envoy's own figures from its admin socket."""

import asyncio
import contextlib
import re
from collections.abc import Collection
from typing import Final, NamedTuple
from urllib.parse import quote

from skerry_chassis.data_plane import CLUSTER_PREFIX, COUNTED

READ_SECONDS: Final = 5
# A longer filter would be refused, so then all clusters are read.
_MOST_NAMED: Final = 2
_COUNT: Final = re.compile(rf"(?m)^cluster\.{CLUSTER_PREFIX}([^.]+)\.(\w+): (\d+)$")
_ACTIVE: Final = re.compile(rf"(?m)^{CLUSTER_PREFIX}([^:]+)::(.+)::rq_active::(\d+)$")


class Counts(NamedTuple):
    total: int
    active: int


class Figures:
    def __init__(self, admin_socket: str) -> None:
        self._admin_socket = admin_socket

    async def requests(self) -> dict[str, Counts]:
        """By run."""
        found = {
            (run, name): int(count)
            for run, name, count in _COUNT.findall(await self._get("/stats"))
        }
        return {run: Counts(*(found.get((run, name), 0) for name in COUNTED)) for run, _ in found}

    async def busy_hosts(self, run_ids: Collection[str]) -> set[tuple[str, str]]:
        """Each run and address that has a request in flight."""
        only = f"?filter={quote('|'.join(run_ids))}" if len(run_ids) <= _MOST_NAMED else ""
        found = _ACTIVE.findall(await self._get(f"/clusters{only}"))
        return {(run, address) for run, address, count in found if int(count)}

    async def _get(self, path: str) -> str:
        async with asyncio.timeout(READ_SECONDS):
            reader, writer = await asyncio.open_unix_connection(self._admin_socket)
            with contextlib.closing(writer):
                writer.write(f"GET {path} HTTP/1.1\r\nHost: envoy\r\n\r\n".encode())
                return (await _chunked_body(reader)).decode()


async def _chunked_body(reader: asyncio.StreamReader) -> bytes:
    """A reply that is cut short must not pass for one with no requests in it."""
    try:
        head = await reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise ConnectionError(f"Envoy's admin answered {head.splitlines()[0]!r}")
        chunks = []
        while size := int(await reader.readline(), 16):
            chunks.append((await reader.readexactly(size + 2))[:-2])
    except (EOFError, ValueError) as error:
        raise ConnectionError("Envoy's admin broke off") from error
    return b"".join(chunks)
