"""Every backend's catalog, merged into the one table that questions are answered from."""

import asyncio
import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from skerry.offers.v1.offers_pb2 import CatalogStatus
from skerry_chassis.backends import BackendSettings
from skerry_offers.catalog import Catalog
from skerry_offers.filters import Filters
from skerry_offers.keeper import Keeper
from skerry_offers.sharing import Shared
from skerry_offers.snapshots import Snapshot
from skerry_offers.table import Table

# For this long after the start, a question waits for catalogs that are still being read.
FIRST_READ_SECONDS: Final = 3.0


@dataclass(frozen=True)
class Edition:
    version: str
    filters: Filters
    snapshots: dict[str, Snapshot]  # By backend.


class Library:
    def __init__(self, backends: Sequence[BackendSettings], folder: Path, shared: Shared) -> None:
        self.backends = backends
        self._keepers = {one.catalog: Keeper(one.catalog, folder, shared) for one in backends}
        self._edition = Edition("", Filters(Table([])), {})
        self._merging = asyncio.Lock()
        self._all_tried = asyncio.Event()
        self._patient_until = asyncio.get_running_loop().time() + FIRST_READ_SECONDS

    async def run(self) -> None:
        await asyncio.gather(*(one.run(self._merge) for one in self._keepers.values()))

    async def edition(self) -> Edition:
        if not self._all_tried.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._patient_until):
                    await self._all_tried.wait()
        return self._edition

    def statuses(self, edition: Edition) -> list[CatalogStatus]:
        return [self._status(backend, edition) for backend in self.backends]

    def _status(self, backend: BackendSettings, edition: Edition) -> CatalogStatus:
        error = self._keepers[backend.catalog].error
        status = CatalogStatus(backend=backend.name, launches=backend.launches, error=error)
        if (snapshot := edition.snapshots.get(backend.name)) is None:
            status.error = error or "It is still being read."
            return status
        status.offer_count = edition.filters.table.counts[backend.name]
        status.fetch_time.FromMilliseconds(round(snapshot.fetch_time * 1000))
        status.bad_row_count = snapshot.bad_row_count
        status.bad_rows.extend(snapshot.bad_rows)
        if not status.offer_count and not error:
            status.error = "None of its offers is in its `regions`. Correct them in config.yml."
        return status

    async def _merge(self) -> None:
        async with self._merging:
            all_tried = all(one.snapshot or one.error for one in self._keepers.values())
            held = [
                (backend, snapshot)
                for backend in self.backends
                if (snapshot := self._keepers[backend.catalog].snapshot)
            ]
            contents = repr([self.backends, [(one.name, its.version) for one, its in held]])
            version, filters = hashlib.sha256(contents.encode()).hexdigest(), self._edition.filters
            if version != self._edition.version:
                filters = await asyncio.to_thread(_filters, held)
            self._edition = Edition(version, filters, {one.name: its for one, its in held})
            if all_tried:
                self._all_tried.set()


def _filters(held: Sequence[tuple[BackendSettings, Snapshot]]) -> Filters:
    return Filters(Table([(backend, Catalog.unpack(its.packed)) for backend, its in held]))
