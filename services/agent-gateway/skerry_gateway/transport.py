"""How the gateway gets to a host."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Protocol

MAX_TEXT = 600
READ_BUFFER_BYTES = 2**20

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class HostError(ConnectionError):
    """The host cannot be used just now. The message says why, for the fleet's owner."""


class LastingFault(HostError):
    """It is unlikely to pass until someone acts, so the gateway tries less often."""


class SocketRefused(HostError):
    """The host is there, but did not connect us to the socket."""


class Transport(Protocol):
    # Where the agent lives, unless that is for the host to say.
    agent_folder: str

    async def connect(self) -> None:
        """See that there is a working connection, keeping the present one if it is."""

    def run_python(self, program: str) -> AbstractAsyncContextManager[Streams]:
        """Run a one-line program, with no quotes in it, on each Python until it exits with 0."""

    async def open(self, path: str) -> Streams:
        """Connect to a Unix socket on the host."""

    def close(self) -> None:
        """End the connection and all that it carries. `connect` makes a new one."""


def printable(text: str, limit: int = MAX_TEXT) -> str:
    """A host's words, made fit to store and to show."""
    if not (text := text[:limit]).isprintable():
        text = "".join(c if c.isprintable() else " " for c in text)
    return text.strip()


def cause(error: Exception) -> str:
    return printable(str(error)) or "The connection to the agent broke."
