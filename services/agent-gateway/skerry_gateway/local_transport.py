"""Reaching the agent on the gateway's own machine."""

import asyncio
import os
import sys
from pathlib import Path

from skerry_agent import bundle
from skerry_gateway.transport import HostError, Streams

START_SECONDS = 30
READ_BUFFER_BYTES = 2**20


class LocalTransport:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def start_agent(self) -> None:
        zipapp = await asyncio.to_thread(self._install)
        starter = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", zipapp, "start", self._folder),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            env={name: os.environ[name] for name in ("PATH", "DOCKER_HOST") if name in os.environ},
            start_new_session=True,
        )
        try:
            _, complaint = await asyncio.wait_for(starter.communicate(), START_SECONDS)
        finally:
            if starter.returncode is None:
                starter.kill()
        if starter.returncode:
            raise HostError(f"The agent did not start: {complaint.decode(errors='replace')[-400:]}")

    async def open(self, socket: str) -> Streams:
        # Through a descriptor, since a socket's path holds 107 bytes and a home may be deeper.
        folder = os.open(self._folder, os.O_PATH)
        try:
            path = f"/proc/self/fd/{folder}/{socket}"
            return await asyncio.open_unix_connection(path, limit=READ_BUFFER_BYTES)
        finally:
            os.close(folder)

    def _install(self) -> Path:
        zipapp, content = self._folder / "agent.pyz", bundle.build()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not zipapp.exists() or zipapp.read_bytes() != content:
            draft = zipapp.with_suffix(".new")
            draft.write_bytes(content)
            draft.replace(zipapp)
        return zipapp
