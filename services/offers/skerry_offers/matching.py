"""`skerry_spec.fitting` for a whole table at once: what a run and a fleet ask, as sets of rows."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum, auto
from typing import Final, NamedTuple

from skerry.common.v1.resources_pb2 import Resources
from skerry.offers.v1 import offers_pb2 as offers
from skerry.offers.v1.offers_pb2 import Constraints, RejectionReason
from skerry_offers.filters import Filters
from skerry_offers.table import Rows
from skerry_spec import fitting

_NO_LIMIT: Final = 2**62
_NOTHING: Final = Constraints()


class Asker(StrEnum):
    RUN = auto()
    FLEET = auto()
    SEARCH = auto()
    # The run, of what `blocks` would round its share up to.
    SHARE = auto()
    # Skerry itself: the floors, and that the backend can rent.
    DEFAULT = auto()


class Check(NamedTuple):
    reason: RejectionReason.ValueType
    asker: Asker
    wanted: Constraints
    rows: Rows


class Matcher:
    """For one run, or for none where a fleet rents for itself."""

    def __init__(self, filters: Filters, run: Constraints | None) -> None:
        self._filters = filters
        self._run = run
        self._own = [] if run is None else [*self._minima(run), *_policies(filters, run, Asker.RUN)]
        self._shares: dict[int, list[Check]] = {}

    def checks(self, fleet: Constraints, blocks: int, *, to_rent: bool = True) -> list[Check]:
        filters = self._filters
        both = {Asker.FLEET: fleet}
        if self._run is not None:
            both = {Asker.RUN: self._run, **both}
        checks = [
            *self._own,
            *self._share(blocks),
            *_whole(filters, fleet, Asker.FLEET),
            *_floors(filters, [one.resources for one in both.values()]),
            *_joint(filters, both),
            *_policies(filters, fleet, Asker.FLEET),
        ]
        if blocks > 1:
            divisible = filters.divisible(blocks)
            checks.append(Check(offers.REJECTION_REASON_BLOCKS, Asker.FLEET, fleet, divisible))
        if to_rent:
            rentable = filters.rentable()
            checks.append(Check(offers.REJECTION_REASON_BACKEND, Asker.DEFAULT, fleet, rentable))
        return checks

    def _minima(self, run: Constraints) -> Iterator[Check]:
        filters, resources = self._filters, run.resources
        if resources.HasField("gpu"):
            rows = filters.enough_gpus(resources.gpu.SerializeToString())
            yield Check(offers.REJECTION_REASON_GPU, Asker.RUN, run, rows)
        least = fitting.least_size(resources)
        rows = filters.cpu(least.cpu_milli, _NO_LIMIT)
        if resources.cpu.arch:
            rows &= filters.arch(resources.cpu.arch)
        yield Check(offers.REJECTION_REASON_CPU, Asker.RUN, run, rows)
        rows = filters.memory_size(least.memory_bytes, _NO_LIMIT)
        yield Check(offers.REJECTION_REASON_MEMORY, Asker.RUN, run, rows)

    def _share(self, blocks: int) -> list[Check]:
        if (run := self._run) is None:
            return []
        if blocks not in self._shares:
            gpus, cpu, memory = self._filters.share(run.resources.SerializeToString(), blocks)
            checks = (
                Check(offers.REJECTION_REASON_GPU, Asker.SHARE, run, gpus),
                Check(offers.REJECTION_REASON_CPU, Asker.SHARE, run, cpu),
                Check(offers.REJECTION_REASON_MEMORY, Asker.SHARE, run, memory),
            )
            everything = self._filters.table.everything
            self._shares[blocks] = [one for one in checks if one.rows is not everything]
        return self._shares[blocks]


def search_checks(filters: Filters, wanted: Constraints) -> list[Check]:
    """For machines as a whole, with no floors."""
    return [
        *_whole(filters, wanted, Asker.SEARCH),
        *_joint(filters, {Asker.SEARCH: wanted}),
        *_policies(filters, wanted, Asker.SEARCH),
    ]


def disk_for(wanted: Sequence[Constraints]) -> int:
    """As `fitting.chosen_disk`, but quick where none speaks of it."""
    is_stated = any(one.resources.HasField("disk") for one in wanted)
    return fitting.chosen_disk(wanted) if is_stated else fitting.FLOOR_DISK_BYTES


def passing(rows: Rows, checks: Iterable[Check]) -> Rows:
    for check in checks:
        rows &= check.rows
    return rows


def _whole(filters: Filters, wanted: Constraints, asker: Asker) -> Iterator[Check]:
    resources = wanted.resources
    if resources.HasField("gpu"):
        rows = filters.all_gpus(resources.gpu.SerializeToString())
        yield Check(offers.REJECTION_REASON_GPU, asker, wanted, rows)
    if resources.HasField("cpu"):
        rows = filters.cpu(*fitting.milli_range(resources.cpu.count))
        if resources.cpu.arch:
            rows &= filters.arch(resources.cpu.arch)
        yield Check(offers.REJECTION_REASON_CPU, asker, wanted, rows)
    if resources.HasField("memory"):
        rows = filters.memory_size(*fitting.byte_range(resources.memory))
        yield Check(offers.REJECTION_REASON_MEMORY, asker, wanted, rows)


def _floors(filters: Filters, stated: Sequence[Resources]) -> Iterator[Check]:
    if not any(one.cpu.count.ListFields() for one in stated):
        rows = filters.cpu(fitting.FLOOR.cpu_milli, _NO_LIMIT)
        yield Check(offers.REJECTION_REASON_CPU, Asker.DEFAULT, _NOTHING, rows)
    if not any(one.memory.ListFields() for one in stated):
        rows = filters.memory_size(fitting.FLOOR.memory_bytes, _NO_LIMIT)
        yield Check(offers.REJECTION_REASON_MEMORY, Asker.DEFAULT, _NOTHING, rows)
    if not any(one.disk.size.ListFields() for one in stated):
        floor = fitting.FLOOR_DISK_BYTES
        rows = filters.disk(floor, _NO_LIMIT, floor)
        yield Check(offers.REJECTION_REASON_DISK, Asker.DEFAULT, _NOTHING, rows)


def _joint(filters: Filters, asks: dict[Asker, Constraints]) -> Iterator[Check]:
    """Where a catalog leaves the disk or the zone open, one choice must suit all who ask."""
    zones = []
    for asker, wanted in asks.items():
        if wanted.resources.HasField("disk"):
            chosen = fitting.chosen_disk(list(asks.values()))
            rows = filters.disk(*fitting.byte_range(wanted.resources.disk.size), chosen)
            yield Check(offers.REJECTION_REASON_DISK, asker, wanted, rows)
        if wanted.availability_zones:
            zones.append(tuple(wanted.availability_zones))
            yield Check(offers.REJECTION_REASON_ZONE, asker, wanted, filters.zones(*zones))
        if wanted.max_price_usd:  # The disk is a part of the price.
            rows = filters.price(fitting.price_cap(wanted), disk_for(list(asks.values())))
            yield Check(offers.REJECTION_REASON_MAX_PRICE, asker, wanted, rows)


def _policies(filters: Filters, wanted: Constraints, asker: Asker) -> Iterator[Check]:
    if wanted.backends:
        rows = filters.backends(tuple(wanted.backends))
        yield Check(offers.REJECTION_REASON_BACKEND, asker, wanted, rows)
    if wanted.regions:
        rows = filters.regions(tuple(wanted.regions))
        yield Check(offers.REJECTION_REASON_REGION, asker, wanted, rows)
    if wanted.instance_types:
        rows = filters.instance_types(tuple(wanted.instance_types))
        yield Check(offers.REJECTION_REASON_INSTANCE_TYPE, asker, wanted, rows)
    if len(markets := fitting.markets(wanted)) == 1:
        yield Check(offers.REJECTION_REASON_SPOT_POLICY, asker, wanted, filters.market(*markets))
