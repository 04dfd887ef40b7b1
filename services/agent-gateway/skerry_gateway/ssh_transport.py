"""Reaching a host over one SSH connection, on which each stream is a channel of its own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import asyncssh

from skerry.gateway.v1 import internal_pb2 as internal
from skerry_gateway.boot import Boot
from skerry_gateway.host_store import HostKeys
from skerry_gateway.ssh_login import Login
from skerry_gateway.transport import (
    READ_BUFFER_BYTES,
    HostError,
    LastingFault,
    SocketRefused,
    Streams,
)
from skerry_gateway.turns import Turns

OPEN_SECONDS = 10.0
CHECK_SECONDS = 2.0
# What a host may send on one channel that we have not read.
WINDOW_BYTES = 2 * 2**20
PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(20, 8, -1)))

Opener = Callable[[asyncssh.SSHClientConnection, Callable[[], Any]], Awaitable[Any]]


class SshTransport:
    agent_folder = ""

    def __init__(
        self, way: internal.SshTransport, host_keys: HostKeys, login_turns: Turns, boot: Boot
    ) -> None:
        self._host = Login("host", way.host, host_keys)
        self._jump = Login("jump host", way.jump, host_keys) if way.HasField("jump") else None
        self._login_turns = login_turns
        self._boot = boot
        self._connection: asyncssh.SSHClientConnection | None = None
        self._tunnel: asyncssh.SSHClientConnection | None = None

    async def connect(self) -> None:
        # Users' sessions are on it, so it outlasts a restart of the shim.
        if await self._still_answers():
            return
        self.close()
        login = self._jump or self._host
        # Before the turn, so that machines that are still off keep none from one that is up.
        with await login.knock() if self._boot.is_awaited else contextlib.nullcontext() as answered:
            async with self._login_turns.take():
                first = await login.connect(answered=answered)
        if self._jump:
            self._tunnel = first
            self._connection = await self._host.connect(self._tunnel)
        else:
            self._connection = first

    @contextlib.asynccontextmanager
    async def run_python(self, program: str) -> AsyncIterator[Streams]:
        # Single quotes around no quote, newline, `!` or backslash mean the same to every shell.
        command = (
            f"/bin/sh -c 'for p in {' '.join(PYTHONS)}; do "
            f'command -v $p >/dev/null && $p -I -S -c "{program}" && break; done\''
        )
        try:
            reader, writer = await self._channel(
                lambda ssh, session: ssh.create_session(session, command, encoding=None)
            )
        except SocketRefused as refusal:
            raise LastingFault(
                f"The {self._host.name} does not let the user run commands: {refusal} "
                "Check the user's shell, and MaxSessions in its sshd_config."
            ) from None
        with contextlib.closing(writer):
            yield reader, writer

    async def open(self, path: str) -> Streams:
        return await self._channel(
            lambda ssh, session: ssh.create_unix_connection(session, path, window=WINDOW_BYTES)
        )

    def close(self) -> None:
        for connection in filter(None, (self._connection, self._tunnel)):
            connection.abort()
        self._connection = self._tunnel = None

    async def _still_answers(self) -> bool:
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                # sshd refuses this at once, which is answer enough.
                (await self.open("/dev/null"))[1].close()
        except OSError as error:
            return isinstance(error, SocketRefused)
        return True

    async def _channel(self, opener: Opener) -> Streams:
        connection = self._connection
        if connection is None or connection.is_closed():
            raise _broken()
        session = _Session()
        opening = asyncio.ensure_future(opener(connection, lambda: session))
        try:
            async with asyncio.timeout(OPEN_SECONDS):
                channel, _ = await asyncio.shield(opening)
        except asyncssh.ChannelOpenError as error:
            if connection.is_closed():
                raise _broken() from None
            raise SocketRefused(f"sshd said: {error.reason}.") from None
        except asyncssh.Error:
            raise _broken() from None
        except BaseException as error:
            # asyncssh would leave a channel open for good if its opening were cancelled.
            opening.add_done_callback(_close_unwanted)
            if isinstance(error, TimeoutError):
                raise HostError("The host's sshd does not answer. Check the network.") from None
            raise
        loop = asyncio.get_running_loop()
        return session.reader, asyncio.StreamWriter(channel, session, session.reader, loop)


class _Valve(asyncio.ReadTransport):
    """A channel delivers as it is resumed, before a StreamReader has begun to wait for that."""

    def __init__(self, channel: "asyncssh.SSHClientChannel[bytes]") -> None:
        super().__init__()
        self._channel = channel
        self.is_lost = False

    def pause_reading(self) -> None:
        self._channel.pause_reading()

    def resume_reading(self) -> None:
        asyncio.get_running_loop().call_soon(self._resume)

    def _resume(self) -> None:
        if not self.is_lost:
            self._channel.resume_reading()


class _Session(asyncio.StreamReaderProtocol):
    """Makes a channel an asyncio stream. A reader that falls behind pauses only its own channel."""

    def __init__(self) -> None:
        self.reader = asyncio.StreamReader(READ_BUFFER_BYTES)
        super().__init__(self.reader)

    def connection_made(self, transport: Any) -> None:
        self._valve = _Valve(transport)
        super().connection_made(self._valve)

    def data_received(self, data: bytes, datatype: int | None = None) -> None:
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._valve.is_lost = True
        super().connection_lost(exc and _broken())

    def _ignore(self, *_: object) -> None:
        pass

    session_started = exit_status_received = exit_signal_received = xon_xoff_requested = _ignore


def _close_unwanted(opening: "asyncio.Future[Any]") -> None:
    if not opening.cancelled() and opening.exception() is None:
        opening.result()[0].close()


def _broken() -> HostError:
    return HostError("The SSH connection to the host broke. Check the network and the host.")
