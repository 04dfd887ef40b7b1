"""The shim's view of one attempt: it follows the runner, and settles what a dead one left."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any

from skerry_agent import clock, container_sweep, launcher, link, orphans
from skerry_agent.attempt_log import AttemptLog
from skerry_agent.job_context import Subject
from skerry_agent.journal import Ending, Journal, StopOrder, never_started
from skerry_agent.protocol import AT_GATE, Health, State
from skerry_agent.shimlog import note

_REBOOTED = "The host restarted while the job was running. Run it again."
_RUNNER_DIED = (
    "The process that supervised the job was killed, so the job was ended. "
    "Check whether the host ran out of memory, and run it again."
)
_DAMAGED = (
    "The job's journal on the host is damaged, so its outcome is unknown. "
    "Check the host's disk, and run it again."
)
_DELETED = (
    "The agent's folder on the host was deleted while the job was running, and its journal with "
    "it. Run it again."
)


class Attempt:
    def __init__(self, journal: Journal, on_change: Callable[[str], None]) -> None:
        self.id = journal.directory.name
        self.journal = journal
        self.log = AttemptLog(journal)
        self.ending: Ending | None = None
        # Set once the start can never be repeated, or once it is certain that it has to be.
        self.decided = asyncio.Event()
        self.is_void = False
        self.refusal = "its runner died before it could start the job"
        self._on_change = on_change
        self._is_running = False
        # Kept, so that the end has its time whatever becomes of the journal.
        self._anchor = anchor = journal.anchor.read()
        self._received_us = anchor["now_us"] if anchor else None
        self._started_us: int | None = None
        self.labels = journal.labels.read()
        self._working_dir = ""
        self._progress = ""
        self._health: Health | None = None
        self.subject: Subject | None = None
        self._link: socket.socket | None = None
        self._stop: StopOrder | None = None
        self._is_interrupted = False
        self._reclaim_grace: float | None = None
        self._watched_size = 0

    def load(self) -> None:
        """Pick up what an earlier shim and the runner left in the journal."""
        self.log.load()
        self._stop = self.journal.stop.read()
        if (ending := self.journal.ending.read()) is not None:
            self._working_dir = self.journal.working_dir.read() or ""
            self._end(ending)
        elif self.journal.claim.read() == {"started_us": None}:
            self.decided.set()
        elif not self.journal.claim.is_blank():
            self._run()

    def state(self) -> State | None:
        """None until there is something to report."""
        ending = self.ending
        if ending is None and not self._is_running and not self._progress:
            return None
        return {
            "attempt_id": self.id,
            "phase": "exited" if ending else "running" if self._is_running else "starting",
            "received_us": self._received_us,
            "started_us": ending["started_us"] if ending else self._started_us,
            "ended_us": ending["ended_us"] if ending else None,
            "exit_code": ending["exit_code"] if ending else None,
            "cause": ending["cause"] if ending else None,
            "message": ending["message"] if ending else "",
            "end_estimated": ending["end_estimated"] if ending else False,
            "log_size": self.log.size,
            "log_acked": self.log.acked,
            "labels": self.labels,
            "working_dir": self._working_dir,
            "progress": "" if ending or self._is_running else self._progress,
            "health": None if ending else self._health,
            "at_gate": self._progress == AT_GATE and not (ending or self._is_running),
        }

    def stop(self, order: StopOrder) -> None:
        """The order is durable once the journal is synced."""
        if self._stop is None or order["abort"] > self._stop["abort"]:
            self._stop = order
            link.tell(self._link, link.STOP, order["abort"])
        self.journal.stop.write(self._stop)

    def release(self) -> None:
        """It is not journaled: the caller repeats it until the attempt runs."""
        link.tell(self._link, link.RELEASE)

    def move_deadline(self, deadline_us: int) -> bool:
        """Returns whether that is settled, as it is for one that has ended."""
        link.tell(self._link, link.DEADLINE, deadline_us)
        return self._link is not None or self.ending is not None

    def end_for_idleness(self, why: str) -> None:
        link.tell(self._link, link.IDLE, why)

    def interrupt(self) -> None:
        self._is_interrupted = True
        link.tell(self._link, link.INTERRUPT)

    def reclaim(self, grace: float) -> None:
        self._reclaim_grace = grace
        link.tell(self._link, link.RECLAIM, grace)

    def watch_output(self) -> None:
        """Ask the runner for one more word of growth; until then a flood costs the shim nothing."""
        if self.log.size != self._watched_size:
            self._watched_size = self.log.size
            link.tell(self._link, link.WATCH, self.log.size)

    async def adopt(self, address: str) -> None:
        while True:
            try:
                connection = launcher.connect(address)
            except (ConnectionRefusedError, FileNotFoundError, NotADirectoryError):
                return await self.settle(just_died=False)
            except OSError as error:
                note(f"Cannot yet tell whether the runner of {self.id} lives: {error}")
                await asyncio.sleep(1)
            else:
                self._watched_size = self.log.size
                return await self.follow(connection, [link.encode(link.WATCH, self.log.size)])

    async def follow(self, connection: socket.socket, greeting: list[bytes]) -> None:
        """Listen to the runner until it is gone. The greeting is used up: it may hold secrets."""
        loop = asyncio.get_running_loop()
        decoder = link.Decoder()
        with connection, contextlib.suppress(OSError):
            await loop.sock_sendall(connection, greeting.pop())
            self._link = connection
            if self._stop is not None:
                link.tell(connection, link.STOP, self._stop["abort"])
            if self._is_interrupted:
                link.tell(connection, link.INTERRUPT)
            if self._reclaim_grace is not None:
                link.tell(connection, link.RECLAIM, self._reclaim_grace)
            while data := await loop.sock_recv(connection, 4096):
                for name, *arguments in decoder.feed(data):
                    self._hear(name, arguments)
        self._link = None
        await self.settle(just_died=True)

    async def settle(self, just_died: bool) -> None:
        """With no runner left, conclude how the attempt ended, or that it never began."""
        while True:
            try:
                return await self._settle(just_died)
            except OSError as error:
                note(f"Cannot yet settle {self.id}: {error}")
                await asyncio.sleep(2)

    def _hear(self, name: str, arguments: list[Any]) -> None:
        if name == link.CLAIMED:
            self.decided.set()
        elif name == link.RUNNING and not self._working_dir:
            self._run()
        elif name == link.PROGRESS:
            self._progress = arguments[0]
            self._on_change(self.id)
        elif name == link.HEALTH:
            self._health = arguments[0]
            self._on_change(self.id)
        elif name == link.SUBJECT:
            self.subject = arguments[0]
        elif name == link.GREW:
            self.log.size = max(self.log.size, arguments[0])
            self._on_change(self.id)
        elif name == link.REFUSED:
            self.refusal = arguments[0]

    def _run(self) -> None:
        with contextlib.suppress(OSError):
            claim = self.journal.claim.read()
            self._started_us = claim["started_us"] if claim else None
            self._working_dir = self.journal.working_dir.read() or ""
        self._is_running = True
        self.decided.set()
        self._on_change(self.id)

    def _end(self, ending: Ending) -> None:
        self.ending = ending
        self.log.finish(ending["log_size"])
        self.decided.set()
        self._on_change(self.id)

    async def _settle(self, just_died: bool) -> None:
        if (ending := self.journal.ending.read()) is not None:
            return self._end(ending)
        if self._is_running or not self.journal.claim.is_blank():
            ending = await self._end_orphans(just_died)
        elif self._stop is not None:
            ending = never_started("stopped", self._stop["ordered_us"])
        else:
            self.is_void = True
            return None
        try:
            self.journal.ending.write(ending)
            await asyncio.to_thread(self.journal.sync)
        except OSError as error:
            # What led to this ending is on disk, so the next shim comes to the same.
            note(f"Cannot journal the end of {self.id}: {error}")
        return self._end(ending)

    async def _end_orphans(self, just_died: bool) -> Ending:
        anchor, claim = self.journal.anchor.read(), self.journal.claim.read()
        heartbeat = self.journal.heartbeat.read()
        rebooted = anchor is not None and anchor["boot_id"] != clock.boot_id()
        damaged = anchor is None or claim is None or not self.journal.ending.is_blank()

        ran_until_now, pause = just_died, 0.005
        shell = heartbeat if anchor is not None else None
        while not rebooted and await asyncio.to_thread(orphans.kill, self.journal.directory, shell):
            ran_until_now = True
            await asyncio.sleep(pause)
            pause = min(pause * 2, 5.0)
        ran_until_now = ran_until_now or container_sweep.is_needed(self.journal)
        await container_sweep.end(self.journal)

        started_us = claim["started_us"] if claim else self._started_us
        ended_us = heartbeat["alive_us"] if heartbeat else started_us
        anchor = anchor or self._anchor
        if anchor is not None and ran_until_now and anchor["boot_id"] == clock.boot_id():
            ended_us = clock.now_us(anchor)
        damage = _DAMAGED if self.journal.directory.exists() else _DELETED
        self.log.measure()
        return {
            "started_us": started_us,
            "ended_us": ended_us,
            "exit_code": None,
            "cause": "interrupted",
            "message": _REBOOTED if rebooted else damage if damaged else _RUNNER_DIED,
            "end_estimated": True,
            "log_size": self.log.size,
        }
