"""Every backend's catalog, merged into the one table that questions are answered from."""

import asyncio
import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Final

from skerry.offers.v1.offers_pb2 import CatalogStatus
from skerry_chassis.backends import BackendSettings
from skerry_chassis.clouds import Extras
from skerry_offers.catalog import Catalog
from skerry_offers.filters import Filters
from skerry_offers.keeper import Keeper
from skerry_offers.sharing import Shared
from skerry_offers.snapshots import Snapshot
from skerry_offers.table import Rows, Table

if TYPE_CHECKING:
    from skerry_offers.stock import StockWatch

# For this long after the start, a question waits for catalogs that are still being read.
FIRST_READ_SECONDS: Final = 3.0


@dataclass(frozen=True)
class Edition:
    version: str
    filters: Filters
    snapshots: dict[str, Snapshot]  # By backend.
    sold_out: Rows = 0


class Library:
    def __init__(self, backends: Sequence[BackendSettings], folder: Path, shared: Shared) -> None:
        self.backends = backends
        self._keepers = {one.catalog: Keeper(one.catalog, folder, shared) for one in backends}
        self._stocks = {one.name: _watch(one) for one in backends if one.type == "lambda"}
        self._table_version = ""
        self._edition = Edition("", Filters(Table([])), {})
        self._merging = asyncio.Lock()
        self._all_tried = asyncio.Event()
        self._patient_until = asyncio.get_running_loop().time() + FIRST_READ_SECONDS

    async def run(self) -> None:
        await asyncio.gather(
            *(one.run(self._merge) for one in self._keepers.values()),
            *(one.run(self._merge) for one in self._stocks.values()),
        )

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
            status.error = (
                "None of its offers is in its `regions`, and of a type that it can launch. "
                "Correct them in config.yml."
            )
        if stock := self._stocks.get(backend.name):
            status.stock_error = stock.error
        return status

    async def _merge(self) -> None:
        async with self._merging:
            all_tried = all(one.snapshot or one.error for one in self._keepers.values())
            all_tried = all_tried and all(one.was_tried for one in self._stocks.values())
            held = [
                (backend, snapshot)
                for backend in self.backends
                if (snapshot := self._keepers[backend.catalog].snapshot)
            ]
            contents = repr([self.backends, [(_terms(one), its.version) for one, its in held]])
            filters = self._edition.filters
            if contents != self._table_version:
                filters, self._table_version = await asyncio.to_thread(_filters, held), contents
            sold_out = 0
            for name, stock in self._stocks.items():
                if stock.in_stock is not None:
                    sold_out |= filters.table.rows_beyond(name, stock.in_stock)
            version = hashlib.sha256(f"{contents} {sold_out:x}".encode()).hexdigest()
            self._edition = Edition(
                version, filters, {one.name: its for one, its in held}, sold_out
            )
            if all_tried:
                self._all_tried.set()


def _watch(backend: BackendSettings) -> "StockWatch":
    from skerry_offers.stock import StockWatch  # Only a server that needs httpx pays its memory.

    return StockWatch(backend)


def _terms(backend: BackendSettings) -> object:
    """What of its options shapes the table."""
    return backend.name, Extras.of(backend), backend.options.get("images")


def _filters(held: Sequence[tuple[BackendSettings, Snapshot]]) -> Filters:
    return Filters(Table([(backend, Catalog.unpack(its.packed)) for backend, its in held]))
