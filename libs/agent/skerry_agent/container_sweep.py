"""The shim's part in ending and removing containers that their runners could not."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from skerry_agent.journal import Journal

# Its own, so that an engine that hangs cannot hold up the journals.
_THREADS = ThreadPoolExecutor(2)


def is_needed(journal: Journal) -> bool:
    with contextlib.suppress(OSError):
        return journal.container.read() is not None
    return False


async def end(journal: Journal) -> None:
    """Return once no job runs in the attempt's container."""
    if is_needed(journal):
        # Only now, so that the shim of a host without containers stays small.
        from skerry_agent import container_remains

        await _persist(container_remains.end, journal, 0.05)


async def clear(journal: Journal) -> None:
    """Return once nothing is left of the attempt's container."""
    from skerry_agent import container_remains

    # Time for the engine to finish creating it, if the runner died during that.
    await asyncio.sleep(2)
    await _persist(container_remains.clear, journal, 1.0)


async def _persist(step: Callable[[Journal], bool], journal: Journal, pause: float) -> None:
    while True:
        with contextlib.suppress(OSError):
            if await asyncio.get_running_loop().run_in_executor(_THREADS, step, journal):
                return
        await asyncio.sleep(pause)
        pause = min(pause * 2, 10.0)
