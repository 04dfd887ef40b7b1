"""Reading a catalog in gpuhunt's format. A bad row is left out; a bad file is refused."""

from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from operator import itemgetter
from typing import Final, Generic, TypeVar

import numpy as np

from skerry_offers import cells
from skerry_offers.catalog import ROW, Catalog, CatalogError
from skerry_offers.sheets import Sheet, open_sheet

Cell = TypeVar("Cell", bound=Hashable)
Value = TypeVar("Value")

BAD_ROWS_KEPT: Final = 20
_OWN_COLUMNS: Final = ("location", "instance_name", "provider_data", "spot", "price", "flags")


class _Distinct(Generic[Cell, Value]):
    """Most cells repeat, so each is parsed and kept once."""

    def __init__(self, parse: Callable[[Cell], Value]) -> None:
        self.values: list[Value] = []
        self._parse = parse
        self._positions: dict[Cell, int] = {}

    def position(self, cell: Cell) -> int:
        if cell not in self._positions:
            self.values.append(self._parse(cell))
            self._positions[cell] = len(self.values) - 1
        return self._positions[cell]


class _Reading:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._numbers = cells.Numbers(sheet.decimal_mark)
        self._own = itemgetter(*map(self._position, _OWN_COLUMNS))
        self._hardware_cells = itemgetter(*map(self._position, cells.HARDWARE_COLUMNS))
        self._spot = cache(cells.spot)
        self.hardware = _Distinct(self._numbers.hardware)
        self.locations = _Distinct(partial(cells.name, "location"))
        self.instance_types = _Distinct(partial(cells.name, "instance_name"))
        self.provider_data = _Distinct(cells.provider_data)
        self.bad_row_count = 0
        self.bad_rows: list[str] = []

    def rows(self) -> Iterator[tuple[int, ...]]:
        width, doubt = len(self._sheet.columns), 0
        for line, row in self._sheet.rows():
            doubt = line if len(row) < width else 0
            try:
                if any(map(str.strip, row[width:])):
                    raise ValueError(
                        f"it has {len(row)} cells, and the header {width}; put quotes around a "
                        f"cell that holds {self._sheet.delimiter!r}"
                    )
                # A column that the file lacks is read from the padding.
                if parsed := self._parse(row + [""] * (width + 1 - len(row))):
                    yield parsed
            except ValueError as error:
                doubt = line
                self.bad_row_count += 1
                if len(self.bad_rows) < BAD_ROWS_KEPT:
                    self.bad_rows.append(f"Line {line}: {error}.")
        if doubt and not self._sheet.is_terminated:
            raise CatalogError(
                f"It ends in the middle of line {doubt}, so it seems to be cut short. "
                "Get the whole file, or complete that line."
            )

    def _parse(self, row: list[str]) -> tuple[int, ...] | None:
        location, instance_type, provider_data, spot, price, flags = self._own(row)
        if flags.strip():
            return None  # gpuhunt flags the rows that need a feature which the reader may lack.
        return (
            self.hardware.position(self._hardware_cells(row)),
            self.locations.position(location),
            self.instance_types.position(instance_type),
            self.provider_data.position(provider_data),
            self._spot(spot),
            self._numbers.rate_nanos(price),
        )

    def _position(self, column: str) -> int:
        columns = self._sheet.columns
        if columns.count(column) > 1:
            raise CatalogError(f"Its header names `{column}` twice. Remove one of the columns.")
        return columns.index(column) if column in columns else len(columns)


def read_catalog(data: bytes) -> Catalog:
    reading = _Reading(open_sheet(data))
    rows = np.fromiter(reading.rows(), ROW)
    if reading.bad_row_count > len(rows):
        raise CatalogError(f"Most of its rows cannot be read. {reading.bad_rows[0]}")
    if not len(rows):
        raise CatalogError("It has no offer. Write a row for each, with `flags` empty.")
    return Catalog(
        reading.hardware.values,
        reading.locations.values,
        reading.instance_types.values,
        reading.provider_data.values,
        rows,
        reading.bad_row_count,
        reading.bad_rows,
    )
