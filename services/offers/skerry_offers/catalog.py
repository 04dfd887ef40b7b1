"""One backend's prices, as they were read: small lists of distinct values, and a column of each."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ROW = np.dtype(
    [(name, "<i4") for name in ("hardware", "location", "instance_type", "provider_data")]
    + [("spot", "?"), ("rate_nanos", "<i8")]
)


class CatalogError(Exception):
    """A catalog cannot be used. The message gives the cause and the remedy."""


class Gpus(NamedTuple):
    count_: int = 0
    vendor: int = 0
    name: str = ""
    memory_gb: float = 0
    compute_capability: str = ""


class Hardware(NamedTuple):
    cpus: float
    memory_gb: float
    disk_gb: float  # 0 where the renter chooses.
    arch: int
    gpus: Gpus


@dataclass(frozen=True)
class Catalog:
    hardware: list[Hardware]
    locations: list[str]
    instance_types: list[str]
    provider_data: list[str]
    # The first four fields of a row are positions in those lists.
    rows: NDArray[np.void]
    bad_row_count: int
    bad_rows: list[str]

    def pack(self) -> bytes:
        lists = json.dumps({key: value for key, value in vars(self).items() if key != "rows"})
        packed = io.BytesIO()
        np.savez_compressed(packed, rows=self.rows, lists=np.frombuffer(lists.encode(), np.uint8))
        return packed.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> "Catalog":
        try:
            with np.load(io.BytesIO(packed)) as parts:
                lists = json.loads(parts["lists"].tobytes())
                hardware = [
                    Hardware(cpus, memory, disk, arch, Gpus(*gpus))
                    for cpus, memory, disk, arch, gpus in lists.pop("hardware")
                ]
                return cls(hardware=hardware, rows=parts["rows"], **lists)
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise CatalogError(f"A stored copy of the catalog is damaged: {error}") from error
