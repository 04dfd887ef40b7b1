"""The IDs of forgotten attempts, at 16 bytes each, so that a late start stays refused.

New IDs go to the file `open`. Command batches, which carry the control plane's time, seal that
file under the time's name about once an hour, and delete the files sealed more than a day ago.
"""

from __future__ import annotations

import os
from pathlib import Path

from skerry_agent import folder

_ID_BYTES = 16
_HOUR_US = 3600 * 1_000_000
_KEEP_US = 24 * _HOUR_US
_OPEN = "open"


def _pack(attempt_id: str) -> bytes:
    return bytes.fromhex(attempt_id.replace("-", ""))


def _holds(records: bytes, record: bytes) -> bool:
    position = records.find(record)
    while position > 0 and position % _ID_BYTES:
        position = records.find(record, position + 1)
    return position >= 0


class Tombstones:
    """`add` may run in a thread, but not while another `add` or `age` does."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._sealed = {
            int(path.name): path.read_bytes()
            for path in directory.iterdir()
            if path.name.isdecimal()
        }
        path = directory / _OPEN
        content = path.read_bytes() if path.exists() else b""
        self._open = content[: len(content) - len(content) % _ID_BYTES]

    def __contains__(self, attempt_id: str) -> bool:
        record = _pack(attempt_id)
        return any(_holds(records, record) for records in (self._open, *self._sealed.values()))

    def add(self, attempt_ids: list[str]) -> None:
        records = b"".join(map(_pack, attempt_ids))
        path = self._directory / _OPEN
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            # Not appended: this overwrites what a failed write left behind.
            file.seek(len(self._open))
            file.write(records)
        folder.sync(path, self._directory)
        self._open += records

    def age(self, now_us: int) -> None:
        if self._open and all(abs(now_us - sealed) >= _HOUR_US for sealed in self._sealed):
            (self._directory / _OPEN).rename(self._directory / str(now_us))
            self._sealed[now_us], self._open = self._open, b""
        for sealed in [sealed for sealed in self._sealed if now_us - sealed > _KEEP_US]:
            (self._directory / str(sealed)).unlink(missing_ok=True)
            del self._sealed[sealed]
