"""SSH channels, each relayed to a session with the job. A slow side holds the other back."""

import asyncio
import json
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any, Protocol

import asyncssh
from asyncssh.channel import SSHChannel

from skerry_agent.sessions import frames
from skerry_gateway.front_door.job_session import JobSession, Refused

# What `skerry attach` holds open. It says when it is in, and ends when its input does.
ATTACH_SUBSYSTEM = "skerry-attach"
# As ssh itself reports a failed connection.
CONNECTION_FAILED = 255
PIPE_CLOSED = 141
MAX_QUEUED_FRAMES = 16
MAX_QUEUED_CONTROLS = 256
FLUSH_SECONDS = 30
_CLOSED = 0  # Follows the last frame in the queue.


class Visit(Protocol):
    """What a channel needs of its connection."""

    writable: asyncio.Event

    async def admitted(self) -> None: ...
    async def open_session(self, request: Mapping[str, object]) -> JobSession: ...
    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]: ...
    def forget(self, relay: "Relay") -> None: ...
    def end(self, reason: str) -> None: ...
    def loss(self) -> str: ...


class Relay:
    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._channel: SSHChannel[bytes] | None = None
        self._to_job: asyncio.Queue[tuple[int, bytes]] = asyncio.Queue()
        self._writable = asyncio.Event()
        self._writable.set()
        self.task: asyncio.Task[None] | None = None
        self.has_output = False  # Whether the job may still have something to deliver on it.

    def dismiss(self, reason: str) -> None:
        """Cut the channel off from the job now."""
        if self.task:
            self.task.cancel()
        self._fail(reason)

    def connection_made(self, chan: SSHChannel[bytes]) -> None:
        self._channel = chan

    def connection_lost(self, exc: Exception | None) -> None:
        self._channel = None
        self._writable.set()
        self._to_job.put_nowait((_CLOSED, b""))
        if self.task and not self.task.done():
            # What the client sent before it closed still has to arrive, if the job will take it.
            timer = asyncio.get_running_loop().call_later(FLUSH_SECONDS, self.task.cancel)
            self.task.add_done_callback(lambda _: timer.cancel())
            self.task.add_done_callback(lambda _: self._visit.forget(self))
        else:
            self._visit.forget(self)

    def data_received(self, data: bytes, datatype: int | None) -> None:
        for start in range(0, len(data), frames.MAX_PAYLOAD):
            self._to_job.put_nowait((frames.DATA, data[start : start + frames.MAX_PAYLOAD]))
        if self._channel and self._to_job.qsize() >= MAX_QUEUED_FRAMES:
            self._channel.pause_reading()

    def eof_received(self) -> bool:
        self._to_job.put_nowait((frames.EOF, b""))
        return True  # The other direction stays open.

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def _relay(self, session: JobSession) -> None:
        self.has_output = True
        try:
            async with asyncio.TaskGroup() as group:
                down = group.create_task(self._pass_to_client(session))
                up = group.create_task(self._pass_to_job(session))
                down.add_done_callback(lambda _: up.cancel())
                up.add_done_callback(lambda _: down.cancel())
        finally:
            session.close()

    async def _pass_to_job(self, session: JobSession) -> None:
        while (frame := await self._to_job.get())[0] != _CLOSED:
            # A job that no longer reads may still have output and an exit code on their way.
            with suppress(OSError, asyncssh.Error):
                await session.send(*frame)
            if self._channel and self._to_job.empty():
                self._channel.resume_reading()

    async def _pass_to_client(self, session: JobSession) -> None:
        try:
            while self._deliver(*await session.receive()):
                await self._writable.wait()
                await self._visit.writable.wait()
        except (OSError, asyncssh.Error):
            self._fail(self._visit.loss())

    def _deliver(self, kind: int, payload: bytes) -> bool:
        """Pass one frame on. Returns whether more may follow."""
        if self._channel and not self._channel.is_closing():
            if kind == frames.DATA:
                self._channel.write(payload)
            elif kind == frames.EOF:
                self._channel.write_eof()
        elif self._channel and kind == frames.DATA:
            # The client has closed, and asyncssh says so only once its input has all been read.
            self._channel.close()
        return kind != frames.EXIT or self._exit(payload)

    def _exit(self, payload: bytes) -> bool:
        if self._channel:
            self._channel.close()
        return False

    def _fail(self, reason: str) -> None:
        if self._channel:
            self._channel.close()


class Forward(Relay, asyncssh.SSHTCPSession[bytes], asyncssh.SSHUNIXSession[bytes]):
    """A connection to one of the job's ports or Unix sockets."""

    async def connect(self, request: Mapping[str, object]) -> "Forward":
        try:
            session = await self._visit.open_session(request)
        except Refused as refusal:
            self._visit.forget(self)
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(refusal)) from None
        # It first runs once asyncssh has confirmed the channel, which it does without yielding.
        self.task = self._visit.spawn(self._relay(session))
        self.task.add_done_callback(lambda _: session.close())
        return self


class Shell(Relay, asyncssh.SSHServerSession[bytes]):
    """A shell, a command or a subsystem."""

    _channel: asyncssh.SSHServerChannel[bytes] | None
    _reader_has_gone = False

    def connection_made(self, chan: SSHChannel[bytes]) -> None:
        super().connection_made(chan)
        # asyncssh looks a request's handler up by name, and has none for this one.
        vars(chan)["_process_eow_at_openssh_dot_com_request"] = self._end_of_write

    def _end_of_write(self, packet: object) -> bool:
        """OpenSSH's word that nobody reads its output any more, as in `ssh RUN yes | head`."""
        self._reader_has_gone = True
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem in ("sftp", ATTACH_SUBSYSTEM)

    def session_started(self) -> None:
        assert self._channel
        self.task = self._visit.spawn(self._serve(self._channel))

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        self._control(frames.RESIZE, json.dumps(_size(width, height)).encode())

    def signal_received(self, signal: str) -> None:
        self._control(frames.SIGNAL, signal[:16].encode())

    def _control(self, kind: int, payload: bytes) -> None:
        if self._to_job.qsize() < MAX_QUEUED_CONTROLS:
            self._to_job.put_nowait((kind, payload))

    async def _serve(self, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        try:
            if channel.get_subsystem() == ATTACH_SUBSYSTEM:
                await self._hold()
            else:
                await self._relay(await self._visit.open_session(_request(channel)))
        except Refused as refusal:
            self._fail(str(refusal))

    async def _hold(self) -> None:
        await self._visit.admitted()
        self._deliver(frames.DATA, b"ready\n")
        if (await self._to_job.get())[0] != _CLOSED:
            # Closing only the channel would leave ssh running for its open forwards.
            self._visit.end("Detached.")

    def _deliver(self, kind: int, payload: bytes) -> bool:
        if kind == frames.DATA and self._reader_has_gone and self._channel:
            self._channel.exit(PIPE_CLOSED)
            return False
        if kind == frames.STDERR and self._channel and not self._channel.is_closing():
            self._channel.write_stderr(payload)
        # SSH's EOF ends standard error too, so here it waits for the exit.
        return kind == frames.EOF or super()._deliver(kind, payload)

    def _exit(self, payload: bytes) -> bool:
        try:
            code = int(json.loads(payload)["code"])
        except (ValueError, KeyError, TypeError, OverflowError):
            code = CONNECTION_FAILED
        if self._channel:
            self._channel.write_eof()
            self._channel.exit(code)
        return False

    def _fail(self, reason: str) -> None:
        # A channel that has not asked for its command yet is told when it does.
        if self._channel and self.task:
            ending = "\n" if self._channel.get_terminal_type() is None else "\r\n"
            shown = "".join(each if each.isprintable() else " " for each in reason)
            self._deliver(frames.STDERR, f"skerry: {shown}{ending}".encode())
            self._channel.exit(CONNECTION_FAILED)


def _request(channel: asyncssh.SSHServerChannel[bytes]) -> dict[str, object]:
    if channel.get_subsystem() == "sftp":
        return {"kind": "sftp"}
    term = channel.get_terminal_type()
    tty = None if term is None else {"term": term, **_size(*channel.get_terminal_size()[:2])}
    env = {
        name.decode(errors="replace"): value.decode(errors="replace")
        for name, value in channel.get_environment_bytes().items()
    }
    return {"kind": "exec", "command": channel.get_command(), "tty": tty, "env": env}


def _size(columns: int, rows: int) -> dict[str, int]:
    return {"columns": min(columns, 0xFFFF), "rows": min(rows, 0xFFFF)}
