"""All backends' offers, held once, as columns sorted by price.

A set of rows is an integer with a bit for each. The cheapest row has the highest bit, so an
intersection and its cheapest member each take microseconds.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Final, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from skerry.common.v1.resources_pb2 import CpuArch, GpuVendor
from skerry.money import format_usd
from skerry.offers.v1.offers_pb2 import AVAILABILITY_AVAILABLE, Offer
from skerry_chassis.backends import BackendSettings
from skerry_offers.catalog import Catalog, Gpus, Hardware
from skerry_spec.fitting import GB, allows

T = TypeVar("T", bound=Hashable)
Rows = int
Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]

# As Google and Amazon name zones: us-central1-a, us-east-1a.
_ZONE: Final = re.compile(r"([a-z]+-[a-z]+[0-9]+)-[a-z0-9]*[a-z]|((?:[a-z]+-){2,}[0-9]+)[a-z]")


class Site(NamedTuple):
    backend: str
    backend_type: str
    launches: bool
    region: str
    zone: str


class Table:
    def __init__(self, catalogs: Sequence[tuple[BackendSettings, Catalog]]) -> None:
        hardware: dict[Hardware, int] = {}
        sites: dict[Site, int] = {}
        types: dict[str, int] = {}
        data: dict[str, int] = {}
        self.counts: dict[str, int] = {}
        parts = [np.empty((6, 0), np.int64)]
        for backend, catalog in catalogs:
            own_sites = [_site(backend, location) for location in catalog.locations]
            is_kept = np.array([_is_configured(backend, site) for site in own_sites])
            rows = catalog.rows[is_kept[catalog.rows["location"]]]
            self.counts[backend.name] = len(rows)
            columns = (
                _renumbered(rows["hardware"], catalog.hardware, hardware),
                _renumbered(rows["location"], own_sites, sites),
                _renumbered(rows["instance_type"], catalog.instance_types, types),
                _renumbered(rows["provider_data"], catalog.provider_data, data),
                rows["spot"],
                rows["rate_nanos"],
            )
            parts.append(np.stack(columns))
        merged = np.concatenate(parts, axis=1)
        # At one price, on-demand comes first, and then the order of config.yml and of the file.
        merged = np.ascontiguousarray(merged[:, np.lexsort((merged[4], merged[5]))])
        self.hardware_of, self.site_of, self.type_of, self._data_of, spot, self.rates = merged
        self.hardware, self.sites, self.instance_types = list(hardware), list(sites), list(types)
        self._data = list(data)
        self.is_spot = spot != 0
        self._width = -(-len(spot) // 8) * 8
        self.everything = self.rows_where(np.ones(len(spot), bool))
        self.spot = self.rows_where(self.is_spot)
        self._index_hardware()

    def _index_hardware(self) -> None:
        """These have an entry for each kind of hardware, not for each row."""
        kinds, gpus = self.hardware, dict[Gpus, int]()
        self.cpu_milli = _numbers(round(one.cpus * 1000) for one in kinds)
        self.memory_bytes = _numbers(round(one.memory_gb * GB) for one in kinds)
        self.disk_bytes = _numbers(round(one.disk_gb * GB) for one in kinds)
        self.arch = _numbers(one.arch for one in kinds)
        self.gpu_count = _numbers(one.gpus.count_ for one in kinds)
        self.gpu_memory_gb = np.array([one.gpus.memory_gb for one in kinds], float)
        self.gpus_of = _numbers(gpus.setdefault(one.gpus, len(gpus)) for one in kinds)
        self.gpus = list(gpus)

    def rows_where(self, flags: Flags) -> Rows:
        return int.from_bytes(np.packbits(flags).tobytes())

    def rows_with(self, column: Numbers, flags: Flags | Sequence[bool]) -> Rows:
        """`flags` has an entry for each value that the column points to."""
        return self.rows_where(np.asarray(flags, bool).take(column))

    def rows_before(self, position: int) -> Rows:
        return ((1 << position) - 1) << (self._width - position)

    def cheapest(self, rows: Rows) -> int:
        return self._width - rows.bit_length()

    def positions(self, rows: Rows) -> NDArray[np.intp]:
        bits = np.unpackbits(np.frombuffer(rows.to_bytes(self._width // 8), np.uint8))
        return np.flatnonzero(bits.view(bool))

    def first(self, rows: Rows, limit: int) -> list[int]:
        if not rows or limit < 1:
            return []
        return [self.cheapest(rows)] if limit == 1 else self.positions(rows)[:limit].tolist()

    def offer(self, position: int) -> Offer:
        hardware, site = (
            self.hardware[self.hardware_of[position]],
            self.sites[self.site_of[position]],
        )
        gpus = hardware.gpus
        return Offer(
            backend=site.backend,
            backend_type=site.backend_type,
            region=site.region,
            zone=site.zone,
            instance_type=self.instance_types[self.type_of[position]],
            spot=bool(self.is_spot[position]),
            price_usd=format_usd(int(self.rates[position])),
            cpu_arch=CpuArch.ValueType(hardware.arch),
            cpus=hardware.cpus,
            memory_gb=hardware.memory_gb,
            disk_gb=hardware.disk_gb,
            gpu_vendor=GpuVendor.ValueType(gpus.vendor),
            gpu_name=gpus.name,
            gpu_count=gpus.count_,
            gpu_memory_gb=gpus.memory_gb,
            gpu_compute_capability=gpus.compute_capability,
            available=True,
            availability=AVAILABILITY_AVAILABLE,
            provider_data=self._data[self._data_of[position]],
        )


def _site(backend: BackendSettings, location: str) -> Site:
    found = _ZONE.fullmatch(location)
    region, zone = (found[1] or found[2], location) if found else (location, "")
    return Site(backend.name, backend.type, backend.launches, region, zone)


def _is_configured(backend: BackendSettings, site: Site) -> bool:
    return allows(backend.regions, site.region) or allows(backend.regions, site.zone)


def _renumbered(column: NDArray[Any], values: Sequence[T], known: dict[T, int]) -> Numbers:
    """Only the values in use become known, so that no message suggests one that is not."""
    numbers = np.zeros(len(values), np.int64)
    for used in np.flatnonzero(np.bincount(column)).tolist():
        numbers[used] = known.setdefault(values[used], len(known))
    return numbers.take(column)


def _numbers(values: Iterable[int]) -> Numbers:
    return np.fromiter(values, np.int64)
