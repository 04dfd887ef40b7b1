"""Passing one host's journal on to runs and fleets, for as long as a connection lasts.

The gateway stores none of it. The host forgets an attempt only when runs has its end and all its
output, and fleets has its end; until then every new connection replays it.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from skerry.gateway.v1.internal_pb2 import AttemptReports, HostReports, LogPiece, LogPieces
from skerry_gateway.backlog import Backlog
from skerry_gateway.outlets import Outlets
from skerry_gateway.shim import Entry, News, Shim
from skerry_gateway.transport import HostError

BATCH = 200
LOG_READ_BYTES = 2**20


@dataclass
class _Attempt:
    entry: Entry
    log_offset: int
    runs_has_end: bool = False
    fleets_has_end: bool = False

    @property
    def ended(self) -> bool:
        return self.entry.report.HasField("exit")

    @property
    def has_unread_output(self) -> bool:
        return self.log_offset < self.entry.log_size


class Replay:
    def __init__(self, shim: Shim, outlets: Outlets, on_news: Callable[[News], None]) -> None:
        self._on_news = on_news
        self._shim = shim
        self._outlets = outlets
        self._attempts: dict[str, _Attempt] = {}
        self._for_runs = Backlog()
        self._for_fleets = Backlog()
        self._with_output = Backlog()
        self._settled = Backlog()
        self.empty = asyncio.Event()  # Set while the host has nothing to hand over.

    async def run(self) -> None:
        """Each consumer has a task of its own, so that one being down delays no other."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._follow())
                tasks.create_task(self._tell_runs())
                tasks.create_task(self._tell_fleets())
                tasks.create_task(self._copy_logs())
                tasks.create_task(self._forget())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _follow(self) -> None:
        async with contextlib.aclosing(self._shim.news()) as entries:
            async for line in entries:
                self._on_news(line)
                for entry in line.entries:
                    self._note(entry)
                self._check_if_empty()
        raise HostError("The agent closed the connection.")

    def _note(self, entry: Entry) -> None:
        key = entry.report.attempt_id
        known = self._attempts.get(key)
        if known and known.ended:
            return
        is_news = known is None or known.entry.report != entry.report
        attempt = self._attempts.setdefault(key, _Attempt(entry, entry.log_acked))
        attempt.entry = entry
        if is_news:
            self._for_runs.add(key)
        if attempt.ended or known is None:
            self._for_fleets.add(key)
        if attempt.has_unread_output:
            self._with_output.add(key)

    async def _tell_runs(self) -> None:
        while True:
            reports = [self._attempts[key].entry.report for key in await self._for_runs.take(BATCH)]
            await self._outlets.attempts.send(AttemptReports(reports=reports))
            for report in reports:
                if report.HasField("exit"):
                    self._attempts[report.attempt_id].runs_has_end = True
                    self._settle(report.attempt_id)

    async def _tell_fleets(self) -> None:
        while True:
            reports = [
                self._attempts[key].entry.report for key in await self._for_fleets.take(BATCH)
            ]
            await self._outlets.hosts.send(HostReports(attempts=reports))
            for report in reports:
                if report.HasField("exit"):
                    self._attempts[report.attempt_id].fleets_has_end = True
                    self._settle(report.attempt_id)

    async def _copy_logs(self) -> None:
        while True:
            keys = await self._with_output.take(BATCH)
            async with self._outlets.log_reads:
                pieces = await self._read_logs([key for key in keys if key in self._attempts])
                if pieces:
                    await self._outlets.logs.send(LogPieces(pieces=pieces))
            for piece in pieces:
                self._attempts[piece.attempt_id].log_offset = piece.offset + len(piece.data)
            for key in {piece.attempt_id for piece in pieces}:
                if self._attempts[key].has_unread_output:
                    self._with_output.add(key)
                self._settle(key)

    async def _read_logs(self, keys: list[str]) -> list[LogPiece]:
        attempts = {key: self._attempts[key] for key in keys}
        offsets = {
            key: one.log_offset
            for key, one in attempts.items()
            if not one.ended or one.has_unread_output
        }
        ended = {key for key in offsets if attempts[key].ended}
        pieces = await self._shim.read_logs(offsets, LOG_READ_BYTES) if offsets else []
        # Output that the host has lost becomes a declared gap, or readers would wait for it.
        for key in ended - {piece.attempt_id for piece in pieces}:
            pieces.append(self._shim.piece(key, attempts[key].entry.log_size, b""))
        return pieces

    def _settle(self, key: str) -> None:
        attempt = self._attempts[key]
        if attempt.runs_has_end and attempt.fleets_has_end and not attempt.has_unread_output:
            self._settled.add(key)

    async def _forget(self) -> None:
        while True:
            keys = await self._settled.take(BATCH)
            await self._shim.forget(keys)
            for key in keys:
                self._attempts.pop(key, None)
            self._check_if_empty()

    def _check_if_empty(self) -> None:
        if self._attempts:
            self.empty.clear()
        else:
            self.empty.set()
