"""Looking at the host again and again, since GPUs fail and engines come and go."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable

from skerry_agent import host
from skerry_agent.folder import Folder
from skerry_agent.gpus import GpuFinder
from skerry_agent.protocol import Host
from skerry_agent.shimlog import note

INTERVAL_SECONDS = 10


class Survey:
    def __init__(self, folder: Folder, on_change: Callable[[Host], None]) -> None:
        self._folder = folder
        self._host_id = host.identity(folder)
        self._on_change = on_change
        self._facts: Host | None = None
        self._has_facts = asyncio.Event()
        self._has_notice = False

    def take_notice(self) -> None:
        self._has_notice = True
        if self._facts is not None:
            self._publish(self._facts.copy())

    async def facts(self) -> Host:
        while self._facts is None:
            await self._has_facts.wait()
        return self._facts

    async def run(self) -> None:
        """Return once the folder is no longer this shim's."""
        finder = GpuFinder()
        while not await asyncio.to_thread(self._has_lost_folder):
            try:
                facts = await asyncio.to_thread(host.describe, self._folder, self._host_id, finder)
            except Exception as error:
                note("Looking at the host failed.", error)
            else:
                self._publish(facts)
            await asyncio.sleep(INTERVAL_SECONDS)

    def _publish(self, facts: Host) -> None:
        facts["has_notice"] = self._has_notice
        if self._facts not in (None, facts):
            self._on_change(facts)
        self._facts = facts
        self._has_facts.set()

    def _has_lost_folder(self) -> bool:
        try:
            has_lock = os.path.samestat(os.fstat(0), self._folder.shim_lock.stat())
            return not has_lock or host.known_identity(self._folder) != self._host_id
        except OSError as error:
            # A disk that fails for a moment is no reason to end jobs.
            return isinstance(error, (FileNotFoundError, NotADirectoryError))
