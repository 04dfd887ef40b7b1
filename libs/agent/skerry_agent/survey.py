"""What the host can run: its GPUs, its Docker engine and its tools, looked at again and again."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from skerry_agent import docker, host, toolchains
from skerry_agent.folder import Folder
from skerry_agent.gpus import GpuFinder
from skerry_agent.shimlog import note

INTERVAL_SECONDS = 10


class Survey:
    def __init__(self, folder: Folder, on_change: Callable[[dict[str, object]], None]) -> None:
        self._folder = folder
        self._host_id = host.identity(folder)
        self._on_change = on_change
        self._finder = GpuFinder()
        self._facts: dict[str, object] = {}
        self._has_facts = asyncio.Event()

    async def facts(self) -> dict[str, object]:
        await self._has_facts.wait()
        return self._facts

    async def run(self) -> None:
        while True:
            try:
                facts = await asyncio.to_thread(self._look)
            except Exception as error:
                note("Looking at the host failed.", error)
            else:
                if self._facts and facts != self._facts:
                    self._on_change(facts)
                self._facts = facts
                self._has_facts.set()
            await asyncio.sleep(INTERVAL_SECONDS)

    def _look(self) -> dict[str, object]:
        gpus, gpu_problem = self._finder.find()
        return {
            **host.describe(self._folder, self._host_id),
            "gpus": gpus,
            "gpu_problem": gpu_problem,
            "docker_problem": docker.probe(),
            "pythons": sorted(toolchains.pythons()),
            "nvcc": bool(toolchains.nvcc()),
        }
