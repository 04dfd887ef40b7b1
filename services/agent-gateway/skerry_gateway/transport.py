"""How the gateway gets to a host's shim."""

import asyncio
from typing import Protocol

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class HostError(ConnectionError):
    """The host cannot be used just now. The message says why, for the fleet's owner."""


class Transport(Protocol):
    async def start_agent(self) -> None:
        """Put the agent on the host and see that its shim runs."""

    async def open(self) -> Streams:
        """Open one connection to the shim's socket."""
