"""Takes accepted sockets through the SSH handshake, within bounds."""

import socket
from contextlib import aclosing, suppress
from typing import NoReturn

import asyncssh
import structlog

from skerry_chassis.outages import keep_running
from skerry_gateway.entrances import Entrances
from skerry_gateway.front_door.connection import Connection
from skerry_gateway.identity.identities import Identities

log = structlog.get_logger()

# OpenSSH sends its end-of-write request only to a server whose version starts like this.
VERSION = "OpenSSH_compatible Skerry"
LOGIN_SECONDS = 60
MAX_LOGGING_IN = 64
MAX_CONNECTIONS = 512
MAX_CONNECTIONS_PER_USER = 128
KEEPALIVE_SECONDS = 30
WINDOW_BYTES = 1 << 20
# A client takes the first of its own ciphers that is offered. OpenSSH's first is ChaCha20, which
# asyncssh runs at half the speed of these.
CIPHERS = ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"]


class Server:
    def __init__(self, identities: Identities, entrances: Entrances, host_key: bytes) -> None:
        self._identities = identities
        self._entrances = entrances
        self._logging_in: dict[Connection, socket.socket] = {}  # Oldest first.
        self._inside: set[Connection] = set()
        self._options = asyncssh.SSHServerConnectionOptions(
            server_host_keys=[asyncssh.import_private_key(host_key)],
            server_version=VERSION,
            encryption_algs=CIPHERS,
            compression_algs=["none"],
            login_timeout=LOGIN_SECONDS,
            keepalive_interval=KEEPALIVE_SECONDS,
            keepalive_count_max=4,
            password_auth=False,
            kbdint_auth=False,
            host_based_auth=False,
            gss_host=None,
            agent_forwarding=False,
            x11_forwarding=False,
            line_editor=False,
            encoding=None,
            window=WINDOW_BYTES,
        )

    async def serve(self, client: socket.socket) -> None:
        connection = Connection(self._identities, self._entrances)
        ssh = await self._log_in(connection, client)
        if ssh is None:
            return
        if refusal := self._lack_of_room(connection):
            ssh.disconnect(asyncssh.DISC_TOO_MANY_CONNECTIONS, refusal)
            return
        self._inside.add(connection)
        try:
            await connection.visit()
        finally:
            self._inside.discard(connection)
            ssh.disconnect(asyncssh.DISC_BY_APPLICATION, "Skerry's gateway is stopping.")

    async def enforce_rights(self) -> NoReturn:
        await keep_running("checking SSH clients' rights", self._check_on_each_change)

    async def _check_on_each_change(self) -> None:
        async with aclosing(self._identities.policies()) as policies:
            async for _ in policies:
                for connection in list(self._inside):
                    await connection.check_right()

    async def _log_in(
        self, connection: Connection, client: socket.socket
    ) -> asyncssh.SSHServerConnection | None:
        if len(self._logging_in) >= MAX_LOGGING_IN:
            # The oldest gives way, so that idle sockets cannot lock the door.
            with suppress(OSError):
                self._logging_in.pop(next(iter(self._logging_in))).shutdown(socket.SHUT_RDWR)
        self._logging_in[connection] = client
        try:
            return await asyncssh.run_server(
                client, options=self._options, server_factory=lambda: connection
            )
        except Exception as error:  # Whatever a stranger sends must not end the service.
            log.debug("ssh login failed", cause=repr(error))
            return None
        finally:
            self._logging_in.pop(connection, None)

    def _lack_of_room(self, connection: Connection) -> str | None:
        users = [each.login.user.name for each in self._inside if each.login]
        if len(users) >= MAX_CONNECTIONS:
            return f"The gateway has its most of {MAX_CONNECTIONS} SSH connections. Try later."
        if connection.login and users.count(connection.login.user.name) >= MAX_CONNECTIONS_PER_USER:
            return f"A user has at most {MAX_CONNECTIONS_PER_USER} SSH connections. Close some."
        return None
