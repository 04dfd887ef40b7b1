"""From a catalog's bytes to its header and rows, however the file was packed and saved."""

import codecs
import csv
import gzip
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Final

from skerry_offers.catalog import CatalogError

MOST_BYTES: Final = 128 * 2**20
REQUIRED: Final = ("instance_name", "location", "price", "cpu", "memory", "gpu_count", "spot")
HEADER_WITHIN_LINES: Final = 20

_DELIMITERS: Final = ",;\t|"
_SAVE_AS_CSV: Final = "save it as CSV"


@dataclass(frozen=True)
class Sheet:
    data: bytes  # In UTF-8.
    delimiter: str
    header_line: int
    columns: list[str]

    @property
    def is_terminated(self) -> bool:
        return self.data.endswith((b"\n", b"\r"))

    @property
    def decimal_mark(self) -> str | None:
        """As a cell shows that cannot be a whole number with its thousands marked."""
        if self.delimiter == ",":
            return "."
        cell = re.escape(self.delimiter.encode())
        fraction = rb"(?:0([.,])\d+|\d+([.,])(?:\d{1,2}|\d{4,}))"
        found = re.search(
            rb'(?m)(?:^|%b)[ "$]*%b[ "]*(?:%b|\r|$)' % (cell, fraction, cell), self.data
        )
        return (found[1] or found[2]).decode() if found else None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Those that are not blank, each with its line."""
        lines = itertools.islice(_lines(self.data), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line = self.header_line + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise CatalogError(
                f"Line {line} is not CSV ({error}). Close its quote, or get the whole file again."
            ) from None


def open_sheet(data: bytes) -> Sheet:
    data = _as_utf8(_unpacked(data))
    if not data.strip():
        raise CatalogError("It is empty. Write a header and a row for each offer.")
    nearest: list[str] = []
    for number, line in enumerate(itertools.islice(_lines(data), HEADER_WITHIN_LINES), 1):
        for delimiter in _DELIMITERS:
            columns = _columns(line, delimiter)
            if set(REQUIRED) <= set(columns):
                return Sheet(data, delimiter, number, columns)
            nearest = max(nearest, [one for one in REQUIRED if one in columns], key=len)
    missing = ", ".join(f"`{one}`" for one in REQUIRED if one not in nearest)
    raise CatalogError(
        f"Its header lacks {missing}. A catalog is a CSV file with gpuhunt's columns."
    )


def _lines(data: bytes) -> IO[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _columns(line: str, delimiter: str) -> list[str]:
    cells = line[:10_000].split(delimiter) if '"' not in line else _quoted_cells(line, delimiter)
    return [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]


def _quoted_cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))


def _unpacked(data: bytes) -> bytes:
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
        elif data.startswith(b"PK\x03\x04"):
            data = _unzipped(data)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise CatalogError(
            f"The archive is cut short or damaged ({error}). Get it again."
        ) from None
    if len(data) > MOST_BYTES:
        raise CatalogError(f"It is larger than {MOST_BYTES >> 20}MB. Split it among backends.")
    return data


def _unzipped(data: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = [
            name
            for name in archive.namelist()
            if name.lower().endswith(".csv") and not name.startswith("__MACOSX/")
        ]
        if len(names) != 1:
            raise CatalogError(
                f"The archive holds {len(names)} CSV files, not one. If it is a workbook, "
                f"{_SAVE_AS_CSV}."
            )
        with archive.open(names[0]) as file:
            return file.read(MOST_BYTES + 1)


def _as_utf8(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    if b"\0" in data:
        raise CatalogError(f"It is not text, or has a damaged part; {_SAVE_AS_CSV} in UTF-8.")
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError:
            data = data.decode("cp1252", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)
