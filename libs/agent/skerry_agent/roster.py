"""Every attempt on this host: starting, stopping and forgetting them, each at most once."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable, Coroutine

from skerry_agent import container_sweep, link
from skerry_agent.attempt import Attempt
from skerry_agent.clock import Anchor
from skerry_agent.folder import Folder
from skerry_agent.journal import Journal, StopOrder
from skerry_agent.launcher import Launcher
from skerry_agent.protocol import Labels, Start, Stop
from skerry_agent.requests import is_attempt_id
from skerry_agent.shimlog import note
from skerry_agent.tombstones import Tombstones
from skerry_agent.trash import Trash
from skerry_agent.upload_cache import UploadCache

# Enough to keep the forker busy, and too few to fill its socket.
_CONCURRENT_STARTS = 64
_START_TRIES = 3
_LAST_SWEEP_SECONDS = 4.0


class LacksUploads(Exception):
    """The start was not made, and nothing of it is recorded."""


class Roster:
    """The process must hold the shim lock, and have the agent's folder as its working directory."""

    def __init__(self, folder: Folder, on_change: Callable[[str], None]) -> None:
        for directory in (folder.attempts, folder.tombstones, folder.trash):
            directory.mkdir(exist_ok=True)
        self.attempts: dict[str, Attempt] = {}
        self.launcher = Launcher(folder)
        self.uploads = UploadCache(folder.uploads)
        self._folder = folder
        self._on_change = on_change
        self._trash = Trash(folder.trash)
        self._tombstones = Tombstones(folder.tombstones)
        self._tombstones_lock = asyncio.Lock()
        self._starting = asyncio.Semaphore(_CONCURRENT_STARTS)
        self._followers: set[asyncio.Task[None]] = set()
        self._sweeps: dict[str, asyncio.Task[None]] = {}
        self._is_closing = False
        self._is_reclaimed = False

    def adopt(self) -> None:
        for attempt_id in os.listdir(self._folder.attempts):
            directory = self._folder.attempts / attempt_id
            if not is_attempt_id(attempt_id):
                continue
            if attempt_id in self._tombstones:
                self._sweep(Journal(directory))
                self._discard(attempt_id)
                continue
            attempt = self.attempts[attempt_id] = Attempt(Journal(directory), self._on_change)
            try:
                attempt.load()
            except OSError as error:
                note(f"Cannot read the journal of {attempt_id}: {error}")
            if attempt.ending is None:
                self._follow(attempt, attempt.adopt(self._folder.runner_socket(attempt_id)))
            else:
                self._sweep(attempt.journal)

    async def start(self, start: Start, anchor: Anchor) -> None:
        """Return once the attempt is claimed or ended; raise OSError if it is neither.

        Nothing earlier would do: the environment is only in memory, so only the caller can
        repeat a start that was lost.
        """
        attempt_id = start["attempt_id"]
        async with self._starting:
            for _ in range(_START_TRIES):
                attempt = self.attempts.get(attempt_id)
                if attempt is None and attempt_id in self._tombstones:
                    return
                attempt = attempt or self._launch(start, anchor)
                await attempt.decided.wait()
                if not attempt.is_void:
                    return
                refusal = attempt.refusal
        raise OSError(refusal)

    async def stop(self, stop: Stop, anchor: Anchor) -> None:
        attempt_id = stop["attempt_id"]
        order: StopOrder = {"abort": stop["abort"], "ordered_us": anchor["now_us"]}
        attempt = self.attempts.get(attempt_id)
        if attempt is None:
            if attempt_id in self._tombstones:
                return
            attempt = self.attempts[attempt_id] = self._create(attempt_id, anchor)
            self._follow(attempt, attempt.settle(just_died=False))
            attempt.stop(order)
            await attempt.decided.wait()
        elif attempt.ending is None:
            attempt.stop(order)
        else:
            return
        try:
            await asyncio.to_thread(attempt.journal.sync)
        except FileNotFoundError:
            if attempt_id not in self._tombstones:
                raise

    async def forget(self, attempt_ids: list[str]) -> None:
        async with self._tombstones_lock:
            known = (self.attempts.get(attempt_id) for attempt_id in set(attempt_ids))
            exited = {attempt.id: attempt for attempt in known if attempt and attempt.ending}
            if not exited:
                return
            try:
                await asyncio.to_thread(self._tombstones.add, list(exited))
            except OSError:
                # Forgetting is how a full disk gets space back, so it must not need any.
                for attempt in exited.values():
                    attempt.log.drop()
                    (attempt.journal.directory / "script").unlink(missing_ok=True)
                    self._trash.discard(attempt.journal.directory / "venv")
                    if attempt.id not in self._sweeps:
                        self._trash.discard(attempt.journal.directory / "work")
                await asyncio.to_thread(self._tombstones.add, list(exited))
            for attempt_id in exited:
                self._discard(attempt_id)

    def age_tombstones(self, now_us: int) -> None:
        if not self._tombstones_lock.locked():
            with contextlib.suppress(OSError):
                self._tombstones.age(now_us)

    def reclaim_all(self, grace: float) -> None:
        self._is_reclaimed = True
        for attempt in self.attempts.values():
            attempt.reclaim(grace)

    async def interrupt_all(self) -> None:
        self._is_closing = True
        for attempt in self.attempts.values():
            attempt.interrupt()
        while self._followers:
            await asyncio.wait(self._followers)
        if self._sweeps:
            await asyncio.wait(self._sweeps.values(), timeout=_LAST_SWEEP_SECONDS)

    def _launch(self, start: Start, anchor: Anchor) -> Attempt:
        if self._is_closing:
            raise OSError("the agent is stopping")
        if not self.uploads.has_all(start):
            raise LacksUploads
        attempt = self._create(start["attempt_id"], anchor, start.get("labels"))
        try:
            connection = self.launcher.launch(attempt.id)
        except OSError:
            self._discard(attempt.id)
            raise
        self.attempts[attempt.id] = attempt
        if self._is_reclaimed:
            attempt.reclaim(0)  # It was sent before the control plane knew.
        self._follow(attempt, attempt.follow(connection, [link.encode(link.START, start, anchor)]))
        return attempt

    def _create(self, attempt_id: str, anchor: Anchor, labels: Labels | None = None) -> Attempt:
        # The folder appears with its journal in it, so a missing journal always means damage.
        draft, directory = self._trash.draft(), self._folder.attempts / attempt_id
        Journal(draft).create(anchor, labels)
        if directory.exists():
            self._trash.discard(directory)  # Of a void start, which a full disk kept in place.
        draft.rename(directory)
        return Attempt(Journal(directory), self._on_change)

    def _follow(self, attempt: Attempt, following: Coroutine[None, None, None]) -> None:
        async def follow() -> None:
            await following
            if attempt.is_void:
                self._discard(attempt.id)
                attempt.decided.set()
            else:
                self._sweep(attempt.journal)

        task = asyncio.create_task(follow())
        self._followers.add(task)
        task.add_done_callback(self._followers.discard)

    def _sweep(self, journal: Journal) -> None:
        """Remove an ended attempt's container, if the engine could not at the time."""
        attempt_id = journal.directory.name

        async def sweep() -> None:
            await container_sweep.clear(journal)
            del self._sweeps[attempt_id]
            if attempt_id not in self.attempts:
                self._discard(attempt_id)

        if container_sweep.is_needed(journal):
            self._sweeps[attempt_id] = asyncio.create_task(sweep())

    def _discard(self, attempt_id: str) -> None:
        self.attempts.pop(attempt_id, None)
        self._on_change(attempt_id)
        if attempt_id in self._sweeps:
            return  # Its journal is the only record of the container.
        try:
            self._trash.discard(self._folder.attempts / attempt_id)
        except OSError as error:
            note(f"Cannot discard the folder of {attempt_id}: {error}")
