"""Keeping one source's catalog current. Nothing but a good catalog ever replaces a good one."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Final, NoReturn

import structlog

from skerry_chassis.outages import backoff, report
from skerry_offers import snapshots
from skerry_offers.catalog import Catalog, CatalogError
from skerry_offers.reading import read_catalog
from skerry_offers.sharing import Shared
from skerry_offers.sheets import open_sheet
from skerry_offers.snapshots import Snapshot
from skerry_offers.sources import source_of

log = structlog.get_logger()

LOOK_SECONDS: Final = 5.0
FETCH_SECONDS: Final = 120.0
LONGEST_RETRY_SECONDS: Final = 300.0
# How long a download must go on looking cut short before it is believed.
DOUBT_SECONDS: Final = 3600.0


class Keeper:
    def __init__(
        self, catalog: str, folder: Path, shared: Shared, clock: Callable[[], float] = time.time
    ) -> None:
        self.snapshot: Snapshot | None = None
        self.error = ""
        self._source = source_of(catalog)
        self._id = hashlib.sha256(f"{snapshots.FORMAT} {catalog}".encode()).hexdigest()[:32]
        self._path = folder / self._id
        self._shared = shared
        self._clock = clock
        self._stamp: object = None
        self._failures = 0
        self._retry_time = 0.0
        self._doubted_since: float | None = None

    async def run(self, changed: Callable[[], Awaitable[None]]) -> NoReturn:
        await self.restore()
        if self._source.stamp() is None:  # A file is read sooner than its old copy would serve.
            await changed()
        while True:
            try:
                await self.step()
                await changed()
            except Exception as error:
                report("keeping a catalog", error)
            await asyncio.sleep(LOOK_SECONDS if self.snapshot or self.error else 0.2)

    async def restore(self) -> None:
        try:
            self.snapshot = await asyncio.to_thread(snapshots.load, self._path)
        except (OSError, CatalogError) as error:
            if not isinstance(error, FileNotFoundError):
                log.warning("ignoring a stored catalog", cause=str(error))

    async def step(self) -> None:
        await self._compare_notes()
        if not self._is_due():
            return
        async with self._shared.turn(self._id) as is_ours:
            await self._compare_notes()  # The last holder may have just finished.
            if is_ours and self._is_due():
                await self._refresh()
                await self._compare_notes()

    def _is_due(self) -> bool:
        now = self._clock()
        if self._source.stamp() != self._stamp:
            return True
        if self.error or self.snapshot is None:
            return now >= self._retry_time
        return not 0 <= now - self.snapshot.fetch_time < self._source.refresh_seconds

    async def _compare_notes(self) -> None:
        """The later of this replica's snapshot and Redis's replaces the other."""
        ours, found = self.snapshot, await self._shared.snapshot(self._id, "head")
        try:
            theirs = Snapshot.from_parts(found[0], b"") if found else None
            if theirs and (ours is None or theirs.fetch_time > ours.fetch_time):
                await self._adopt()
                return
        except CatalogError as error:
            log.warning("ignoring a shared catalog", cause=str(error))
            theirs = None
        if ours and (theirs is None or theirs.fetch_time < ours.fetch_time):
            await self._shared.publish(self._id, ours.head, ours.packed)

    async def _adopt(self) -> None:
        if parts := await self._shared.snapshot(self._id, "head", "packed"):
            await asyncio.to_thread(Catalog.unpack, parts[1])
            await self._keep(Snapshot.from_parts(*parts))

    async def _refresh(self) -> None:
        self._stamp = self._source.stamp()
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                snapshot = await self._fetch()
        except TimeoutError:
            self._fail(f"It took more than {FETCH_SECONDS:g} s. It will be tried again.")
        except CatalogError as error:
            self._fail(str(error))
        else:
            await self._keep(snapshot)

    async def _fetch(self) -> Snapshot:
        old = self.snapshot
        fetched = await self._source.fetch(old.validator if old else "")
        version = hashlib.sha256(fetched.data).hexdigest() if fetched else ""
        if old and (fetched is None or version == old.version):
            validator = fetched.validator if fetched else old.validator
            return replace(old, fetch_time=self._clock(), validator=validator)
        data, validator = (fetched.data, fetched.validator) if fetched else (b"", "")
        new = await asyncio.to_thread(self._read, data, version, validator)
        if old and self._source.is_download:
            if old.is_terminated and not new.is_terminated:
                self._doubt("Its last line has no end")  # A cut in the last cell leaves a good row.
            if new.row_count < old.row_count:
                await self._confirm_shrinking(old, new, data)
        return new

    def _read(self, data: bytes, version: str, validator: str) -> Snapshot:
        snapshot = Snapshot.of(read_catalog(data), version, self._clock(), validator)
        return replace(snapshot, is_terminated=open_sheet(data).is_terminated)

    def _doubt(self, sign: str) -> None:
        self._doubted_since = self._doubted_since or self._clock()
        if self._clock() - self._doubted_since < DOUBT_SECONDS:
            raise CatalogError(
                f"{sign}, so it may be cut short. It is used if it stays so for an hour."
            )

    async def _confirm_shrinking(self, old: Snapshot, new: Snapshot, data: bytes) -> None:
        """A download that is cut at the end of a line looks whole."""
        shrunk = f"It has {new.row_count:,} rows where it had {old.row_count:,}"
        if new.row_count * 2 <= old.row_count:
            self._doubt(shrunk)
        again = await self._source.fetch("")
        if again is None or again.data != data:
            raise CatalogError(f"{shrunk}, and a second download differs, so it was cut short.")

    async def _keep(self, snapshot: Snapshot) -> None:
        self.snapshot, self.error, self._failures, self._doubted_since = snapshot, "", 0, None
        try:
            await asyncio.to_thread(snapshots.save, self._path, snapshot)
        except OSError as error:
            log.warning("could not store a catalog", cause=str(error))

    def _fail(self, cause: str) -> None:
        error = f"Reading {self._source.label} failed. {cause}"
        if error != self.error:
            log.warning("could not refresh a catalog", cause=error)
        self.error = error
        self._retry_time = self._clock() + backoff(self._failures, 5, LONGEST_RETRY_SECONDS)
        self._failures += 1
