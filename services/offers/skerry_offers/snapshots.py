"""A catalog in the form that is kept on disk and shared among replicas."""

import json
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from skerry_offers.catalog import Catalog, CatalogError

# Raise this when the same source would be read or packed differently.
FORMAT = 1


@dataclass(frozen=True)
class Snapshot:
    version: str  # A digest of the source's bytes.
    fetch_time: float  # In seconds since the epoch.
    # What the source called this version, so that it need not be sent again.
    validator: str
    row_count: int
    bad_row_count: int
    bad_rows: list[str]
    packed: bytes = field(repr=False)
    # Whether the source's last line had an end.
    is_terminated: bool = False

    @classmethod
    def of(cls, catalog: Catalog, version: str, fetch_time: float, validator: str) -> "Snapshot":
        counts = len(catalog.rows), catalog.bad_row_count, catalog.bad_rows
        return cls(version, fetch_time, validator, *counts, catalog.pack())

    @classmethod
    def from_parts(cls, head: bytes, packed: bytes) -> "Snapshot":
        try:
            return cls(**json.loads(head), packed=packed)
        except (ValueError, TypeError) as error:
            raise CatalogError(f"A stored copy of the catalog is damaged: {error}") from error

    @property
    def head(self) -> bytes:
        return json.dumps({k: v for k, v in vars(self).items() if k != "packed"}).encode()


def load(path: Path) -> Snapshot:
    head, _, packed = path.read_bytes().partition(b"\n")
    Catalog.unpack(packed)
    return Snapshot.from_parts(head, packed)


def save(path: Path, snapshot: Snapshot) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(snapshot.head + b"\n" + snapshot.packed)
        os.replace(draft, path)
