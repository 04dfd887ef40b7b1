"""All backends' offers, held once, as columns sorted by price.

A set of rows is an integer with a bit for each. The cheapest row has the highest bit, so an
intersection and its cheapest member each take microseconds.
"""

import re
from collections.abc import Hashable, Iterable, Sequence, Set
from typing import Any, Final, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from skerry.common.v1.resources_pb2 import CpuArch, GpuVendor
from skerry.money import format_usd
from skerry.offers.v1.offers_pb2 import AVAILABILITY_AVAILABLE, Offer
from skerry_chassis.backends import BackendSettings
from skerry_chassis.clouds import CLOUDS, Extras, Shape, can_launch
from skerry_offers.catalog import Catalog, Gpus, Hardware
from skerry_spec.fitting import FLOOR_DISK_BYTES, GB, allows

T = TypeVar("T", bound=Hashable)
Rows = int
Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]

# Where a backend charges for the disk, a row's rate includes one of this size.
DEFAULT_DISK_GB: Final = FLOOR_DISK_BYTES // GB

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
        extras: dict[Extras, int] = {Extras(): 0}
        self.counts: dict[str, int] = {}
        parts = [np.empty((7, 0), np.int64)]
        for backend, catalog in catalogs:
            own_sites = [_site(backend, location) for location in catalog.locations]
            is_kept = np.array([_is_configured(backend, site) for site in own_sites])
            rows = catalog.rows[is_kept[catalog.rows["location"]]]
            if backend.type in CLOUDS:
                rows = rows[_launchable(backend, catalog, own_sites, rows)]
            self.counts[backend.name] = len(rows)
            own_extras = Extras.of(backend)
            is_disk_open = np.array([not one.disk_gb for one in catalog.hardware])[rows["hardware"]]
            columns = (
                _renumbered(rows["hardware"], catalog.hardware, hardware),
                _renumbered(rows["location"], own_sites, sites),
                _renumbered(rows["instance_type"], catalog.instance_types, types),
                _renumbered(rows["provider_data"], catalog.provider_data, data),
                rows["spot"],
                rows["rate_nanos"]
                + np.take(own_extras.address_nanos, rows["spot"])
                + is_disk_open * own_extras.disk_rate_nanos(DEFAULT_DISK_GB),
                is_disk_open * extras.setdefault(own_extras, len(extras)),
            )
            parts.append(np.stack(columns))
        merged = np.concatenate(parts, axis=1)
        # At one price, on-demand comes first, and then the order of config.yml and of the file.
        merged = np.ascontiguousarray(merged[:, np.lexsort((merged[4], merged[5]))])
        self.hardware_of, self.site_of, self.type_of, self._data_of = merged[:4]
        spot, self.rates, self.extras_of = merged[4:]
        self.hardware, self.sites, self.instance_types = list(hardware), list(sites), list(types)
        self._data = list(data)
        self.is_spot = spot != 0
        self._width = -(-len(spot) // 8) * 8
        self.everything = self.rows_where(np.ones(len(spot), bool))
        self.spot = self.rows_where(self.is_spot)
        self.extras = list(extras)
        self.rows_of_extras = [self.rows_where(self.extras_of == n) for n in extras.values()]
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

    def holds(self, rows: Rows, position: int) -> bool:
        return bool(rows >> (self._width - 1 - position) & 1)

    def rows_beyond(self, backend: str, in_stock: Set[tuple[str, str]]) -> Rows:
        """The backend's rows whose instance type and region are not among these."""
        is_own = np.array([site.backend == backend for site in self.sites], bool).take(self.site_of)
        for at in np.flatnonzero(is_own).tolist():
            what = self.instance_types[self.type_of[at]], self.sites[self.site_of[at]].region
            is_own[at] = what not in in_stock
        return self.rows_where(is_own)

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


def _launchable(
    backend: BackendSettings, catalog: Catalog, sites: Sequence[Site], rows: NDArray[np.void]
) -> Flags:
    has_zone = np.array([bool(site.zone) for site in sites])[rows["location"]]
    kinds = rows["instance_type"].astype(np.int64) * len(catalog.hardware) + rows["hardware"]
    distinct, kind_of = np.unique(kinds * 4 + rows["spot"] * 2 + has_zone, return_inverse=True)
    verdicts = []
    for kind in distinct.tolist():
        type_at, hardware_at = divmod(kind >> 2, len(catalog.hardware))
        name, hardware = catalog.instance_types[type_at], catalog.hardware[hardware_at]
        is_arm = hardware.arch == CpuArch.CPU_ARCH_ARM
        shape = Shape(name, hardware.gpus.name, is_arm, bool(kind & 2), bool(kind & 1))
        verdicts.append(can_launch(backend, shape))
    return np.array(verdicts, bool).take(kind_of)


def _renumbered(column: NDArray[Any], values: Sequence[T], known: dict[T, int]) -> Numbers:
    """Only the values in use become known, so that no message suggests one that is not."""
    numbers = np.zeros(len(values), np.int64)
    for used in np.flatnonzero(np.bincount(column)).tolist():
        numbers[used] = known.setdefault(values[used], len(known))
    return numbers.take(column)


def _numbers(values: Iterable[int]) -> Numbers:
    return np.fromiter(values, np.int64)
