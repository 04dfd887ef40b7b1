"""Reaching the agent on the gateway's own machine."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from skerry_gateway.transport import READ_BUFFER_BYTES, Streams

INHERITED = ("PATH", "DOCKER_HOST")
EXIT_SECONDS = 1


class LocalTransport:
    def __init__(self, folder: Path) -> None:
        self.agent_folder = str(folder)

    async def connect(self) -> None:
        pass

    @contextlib.asynccontextmanager
    async def run_python(self, program: str) -> AsyncIterator[Streams]:
        python = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", "-c", program),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env={name: os.environ[name] for name in INHERITED if name in os.environ},
            start_new_session=True,
        )
        assert python.stdout and python.stdin
        try:
            yield python.stdout, python.stdin
        finally:
            python.stdin.close()
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(EXIT_SECONDS):
                        await python.wait()
            finally:
                if python.returncode is None:
                    python.kill()

    async def open(self, path: str) -> Streams:
        return await asyncio.open_unix_connection(path, limit=READ_BUFFER_BYTES)

    def close(self) -> None:
        pass
