"""The front door's port. asyncssh is slow to import, so it waits for the first client."""

import asyncio
import importlib
import socket
from typing import TYPE_CHECKING, NoReturn

from skerry_chassis.outages import report
from skerry_chassis.service import Service
from skerry_chassis.settings import StartupError, optional_address
from skerry_gateway.entrances import Entrances
from skerry_gateway.identity.identities import Identities

if TYPE_CHECKING:
    from skerry_gateway.front_door.server import Server

RETRY_SECONDS = 0.5


async def add_front_door(service: Service, identities: Identities, entrances: Entrances) -> None:
    """The port listens when this returns. Without SKERRY_SSH_LISTEN there is no front door."""
    if address := optional_address("SKERRY_SSH_LISTEN"):
        host_key = await identities.host_key()
        service.background(_accept(_listen(*address), identities, entrances, host_key))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=256, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        raise StartupError(
            f"Cannot listen for SSH on {host}:{port}: {error.strerror}. "
            "Free the port, or choose another."
        ) from error
    listener.setblocking(False)
    return listener


async def _accept(
    listener: socket.socket, identities: Identities, entrances: Entrances, host_key: bytes
) -> NoReturn:
    loop = asyncio.get_running_loop()
    server: Server | None = None
    async with asyncio.TaskGroup() as tasks:
        with listener:
            while True:
                try:
                    client, _ = await loop.sock_accept(listener)
                except OSError as error:
                    report("accepting an SSH client", error)
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                if server is None:
                    name = "skerry_gateway.front_door.server"
                    module = await asyncio.to_thread(importlib.import_module, name)
                    server = module.Server(identities, entrances, host_key)
                    tasks.create_task(server.enforce_rights())
                tasks.create_task(server.serve(client))
