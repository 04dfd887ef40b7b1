"""Running an operator's program to its end, within limits of time and output."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field

MAX_OUTPUT_BYTES = 16 * 2**20
KEPT_ERROR_BYTES = 4096
# A daemon that the program started may keep its pipes open for ever.
_LINGER_SECONDS = 0.2
_KILL_SECONDS = 2.0


@dataclass
class Ending:
    # Negative for a signal, and None if we cut it short.
    status: int | None = None
    output: bytearray = field(default_factory=bytearray)
    # The end of its standard error.
    errors: bytes = b""

    @property
    def overflowed(self) -> bool:
        return len(self.output) > MAX_OUTPUT_BYTES


class _Listener(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.ending = Ending()
        self.is_over = asyncio.Event()
        self.has_exited = asyncio.Event()
        self.is_silent = asyncio.Event()
        self._open_pipes = {1, 2}

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.ending.errors = (self.ending.errors + data)[-KEPT_ERROR_BYTES:]
        elif not self.ending.overflowed:
            self.ending.output += data
        if self.ending.overflowed:
            self.is_over.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open_pipes.discard(fd)
        if not self._open_pipes:
            self.is_silent.set()

    def process_exited(self) -> None:
        self.has_exited.set()
        self.is_over.set()


async def run_program(argv: Sequence[str], directory: str, stdin: bytes, seconds: float) -> Ending:
    """Raises OSError if it could not be started."""
    # Cancelled in mid-start, asyncio would kill the program and leave its children.
    starting = asyncio.create_task(_start(argv, directory, stdin))
    try:
        process, listener = await asyncio.shield(starting)
        await _wait(listener.is_over, seconds)
        listener.ending.status = process.get_returncode()
        if listener.has_exited.is_set():
            await _wait(listener.is_silent, _LINGER_SECONDS)
        return listener.ending
    finally:
        if not starting.done():
            await asyncio.wait([starting])
        if not starting.exception():
            await _end(*starting.result())


async def _start(
    argv: Sequence[str], directory: str, stdin: bytes
) -> tuple[asyncio.SubprocessTransport, _Listener]:
    # A file, unlike a pipe, is whole even if we die before the program has read it.
    with open(os.memfd_create("request"), "w+b") as request:
        request.write(stdin)
        request.seek(0)
        return await asyncio.get_running_loop().subprocess_exec(
            _Listener,
            *argv,
            stdin=request,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=directory,
            env={name: value for name, value in os.environ.items() if not _is_ours(name)},
            start_new_session=True,
        )


async def _end(process: asyncio.SubprocessTransport, listener: _Listener) -> None:
    try:
        if not listener.has_exited.is_set():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal.SIGKILL)
            await _wait(listener.has_exited, _KILL_SECONDS)
    finally:
        process.close()


def _is_ours(variable: str) -> bool:
    return variable.startswith("SKERRY_")


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
