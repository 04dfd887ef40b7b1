"""How the gateway gets to a host's shim."""

import asyncio
from typing import Protocol

MAX_TEXT = 600

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class HostError(ConnectionError):
    """The host cannot be used just now. The message says why, for the fleet's owner."""


class Transport(Protocol):
    async def start_agent(self) -> None:
        """Put the agent on the host and see that its shim runs."""

    async def open(self, socket: str) -> Streams:
        """Open one connection to a socket, named from the agent's folder."""


def printable(text: str, limit: int = MAX_TEXT) -> str:
    """A host's words, made fit to store and to show."""
    return "".join(c if c.isprintable() else " " for c in text[:limit]).strip()
