"""Passing one host's journal on to runs and fleets, for as long as a connection lasts.

The gateway stores none of it. The host forgets an attempt only when runs has its end and all its
output, and fleets has its end; until then every new connection replays it.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from skerry.gateway.v1.internal_pb2 import (
    AttemptReport,
    AttemptReports,
    HostJournal,
    HostReports,
    LogPiece,
    LogPieces,
)
from skerry_gateway.backlog import Backlog
from skerry_gateway.outlets import Outlets
from skerry_gateway.shim import Entry, Shim

BATCH = 200
SMALL_READ_BYTES = 64 * 2**10
LARGEST_READ_BYTES = 2 * 2**20
# Commands wait behind a read on the same connection, so on a slow network reads stay small.
READ_SECONDS = 0.5


@dataclass
class _Attempt:
    entry: Entry
    log_offset: int
    runs_has: AttemptReport | None = None
    fleets_has: AttemptReport | None = None

    @property
    def ended(self) -> bool:
        return self.entry.report.HasField("exit")

    @property
    def has_unread_output(self) -> bool:
        return self.log_offset < self.entry.log_size

    @property
    def is_news_to_runs(self) -> bool:
        return self.runs_has != self.entry.report

    @property
    def is_news_to_fleets(self) -> bool:
        return self.fleets_has is None or self.fleets_has.HasField("exit") != self.ended

    @property
    def is_settled(self) -> bool:
        return self.ended and not (
            self.has_unread_output or self.is_news_to_runs or self.is_news_to_fleets
        )


class Replay:
    def __init__(self, shim: Shim, outlets: Outlets) -> None:
        self._shim = shim
        self._outlets = outlets
        self._attempts: dict[str, _Attempt] = {}
        self._for_runs = Backlog()
        self._for_fleets = Backlog()
        self._with_output = Backlog()
        self._settled = Backlog()
        self._read_bytes = 4 * SMALL_READ_BYTES
        self.empty = asyncio.Event()  # Set while the host has nothing to hand over.

    def note(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._note(entry)
        self._check_if_empty()

    async def run(self) -> None:
        """Each consumer has a task of its own, so that one being down delays no other."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._tell_runs())
                tasks.create_task(self._tell_fleets())
                tasks.create_task(self._copy_logs())
                tasks.create_task(self._forget())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def hand_over(self) -> None:
        """After the connection has broken, deliver the reports that were taken from it."""
        for_runs = [one.entry.report for one in self._attempts.values() if one.is_news_to_runs]
        for_fleets = [one.entry.report for one in self._attempts.values() if one.is_news_to_fleets]
        await asyncio.gather(
            *(self._outlets.attempts.send(AttemptReports(reports=b)) for b in _batches(for_runs)),
            *(self._outlets.hosts.send(HostReports(attempts=b)) for b in _batches(for_fleets)),
        )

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
                self._attempts[report.attempt_id].runs_has = report
                self._settle(report.attempt_id)

    async def _tell_fleets(self) -> None:
        # First, since nothing is forgotten until fleets has heard of it.
        journal = HostJournal(instance_id=self._shim.instance_id, attempt_ids=list(self._attempts))
        await self._outlets.hosts.send(HostReports(journals=[journal]))
        while True:
            reports = [
                self._attempts[key].entry.report for key in await self._for_fleets.take(BATCH)
            ]
            await self._outlets.hosts.send(HostReports(attempts=reports))
            for report in reports:
                self._attempts[report.attempt_id].fleets_has = report
                self._settle(report.attempt_id)

    async def _copy_logs(self) -> None:
        while True:
            keys = await self._with_output.take(BATCH)
            attempts = {key: self._attempts[key] for key in keys if key in self._attempts}
            unread = sum(max(0, one.entry.log_size - one.log_offset) for one in attempts.values())
            # No host waits for room, which hung or flooding hosts may hold.
            if unread < SMALL_READ_BYTES // 4 or self._outlets.large_log_reads.locked():
                await self._copy(attempts, SMALL_READ_BYTES)
            else:
                async with self._outlets.large_log_reads:
                    await self._copy(attempts, self._read_bytes)

    async def _copy(self, attempts: dict[str, _Attempt], max_bytes: int) -> None:
        if pieces := await self._read_logs(attempts, max_bytes):
            await self._outlets.logs.send(LogPieces(pieces=pieces))
        for piece in pieces:
            attempts[piece.attempt_id].log_offset = piece.offset + len(piece.data)
        for key, attempt in attempts.items():
            # A running attempt that gave nothing waits for its next event.
            if attempt.has_unread_output and (pieces or attempt.ended):
                self._with_output.add(key)
            self._settle(key)

    async def _read_logs(self, attempts: dict[str, _Attempt], max_bytes: int) -> list[LogPiece]:
        offsets = {
            key: one.log_offset
            for key, one in attempts.items()
            if not one.ended or one.has_unread_output
        }
        if not offsets:
            return []
        ended = {key for key in offsets if attempts[key].ended}
        clock = asyncio.get_running_loop().time
        began = clock()
        pieces = await self._shim.read_logs(offsets, max_bytes)
        if clock() - began > 2 * READ_SECONDS:
            self._read_bytes = max(SMALL_READ_BYTES, self._read_bytes // 2)
        elif clock() - began < READ_SECONDS and _size(pieces) > self._read_bytes // 2:
            self._read_bytes = min(LARGEST_READ_BYTES, self._read_bytes * 2)
        # Output that the host has lost becomes a declared gap, or readers would wait for it.
        for key in ended - {piece.attempt_id for piece in pieces}:
            pieces.append(self._shim.piece(key, attempts[key].entry.log_size, b""))
        return pieces

    def _settle(self, key: str) -> None:
        if key in self._attempts and self._attempts[key].is_settled:
            self._settled.add(key)

    async def _forget(self) -> None:
        while True:
            keys = await self._settled.take(BATCH)
            await self._shim.forget(keys)
            for key in keys:
                # A late event may have brought it back, as an attempt that is not yet settled.
                if key in self._attempts and self._attempts[key].is_settled:
                    del self._attempts[key]
            self._check_if_empty()

    def _check_if_empty(self) -> None:
        if self._attempts:
            self.empty.clear()
        else:
            self.empty.set()


def _batches(reports: list[AttemptReport]) -> list[list[AttemptReport]]:
    return [reports[start : start + BATCH] for start in range(0, len(reports), BATCH)]


def _size(pieces: list[LogPiece]) -> int:
    return sum(piece.ByteSize() for piece in pieces)
