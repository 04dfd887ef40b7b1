"""The one definition of "fits", for instances that exist and for machines to rent."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Final

from skerry.common.v1.policies_pb2 import SpotPolicy
from skerry.common.v1.resources_pb2 import CoreRange, Resources, SizeRange
from skerry.offers.v1.offers_pb2 import Constraints
from skerry.offers.v1.offers_pb2 import RejectionReason as Reason
from skerry_spec.fitting_shares import (
    AUTO,
    GB,
    SHARED,
    Machine,
    Room,
    Share,
    Size,
    block_count,
    gpu_counts,
    in_range,
    least_size,
    machine_of,
    matches,
    share_of,
    visible_gpus,
)

__all__ = [
    "AUTO",
    "FITS",
    "FLOOR",
    "FLOOR_DISK_BYTES",
    "GB",
    "SHARED",
    "Machine",
    "Room",
    "Share",
    "Size",
    "allows",
    "block_count",
    "byte_range",
    "chosen_disk",
    "least_size",
    "lies_in",
    "machine_of",
    "markets",
    "matches",
    "milli_range",
    "misfit",
    "price_cap",
    "share_of",
    "unrentable",
    "unwanted",
    "zones_for",
]

FITS: Final = Reason.REJECTION_REASON_UNSPECIFIED
# The least that a new machine has of what neither the run nor the fleet speaks of.
FLOOR: Final = Size(cpu_milli=2000, memory_bytes=8 * GB)
FLOOR_DISK_BYTES: Final = 100 * GB
_UNBOUNDED: Final = 2**62
_ZONE_SUFFIX: Final = re.compile(r"[a-z]|-[a-z0-9]")
_Check = tuple[Reason.ValueType, bool]


def misfit(wanted: Constraints, machine: Machine, blocks: int) -> Reason.ValueType:
    """What keeps even the empty machine from holding a run. A range needs only its minimum."""
    return _first(_minima(wanted.resources, machine, blocks)) or _first(_policies(wanted, machine))


def unwanted(wanted: Constraints, machine: Machine) -> Reason.ValueType:
    """What keeps the machine as a whole from being as described, at both ends of each range."""
    return _first(_whole(wanted.resources, machine)) or _first(_policies(wanted, machine))


def unrentable(
    run: Constraints | None, fleet: Constraints, blocks: int, machine: Machine
) -> Reason.ValueType:
    """What keeps a fleet from renting the machine for a run or, with no run, for itself."""
    both = [fleet] if run is None else [run, fleet]
    if machine.disk_bytes is None:
        machine = replace(machine, disk_bytes=chosen_disk(both))
    if not machine.zone:
        machine = replace(machine, zone=next(iter(zones_for(both, machine.region)), ""))
    if run is not None and (
        reason := misfit(run, machine, blocks) or _first(_maxima(run.resources, machine, blocks))
    ):
        return reason
    count = block_count(machine.size, blocks)
    if count != SHARED and machine.size.gpus % count:
        return Reason.REJECTION_REASON_BLOCKS
    return unwanted(fleet, machine) or _first(_floors([one.resources for one in both], machine))


def chosen_disk(wanted: Sequence[Constraints]) -> int:
    """The bytes of disk to order, where the renter chooses."""
    ranges = [byte_range(one.resources.disk.size) for one in wanted]
    return max(low for low, _ in ranges) or min(FLOOR_DISK_BYTES, *(high for _, high in ranges))


def zones_for(wanted: Sequence[Constraints], region: str) -> list[str]:
    """The region's zones that are asked for, where its catalog prices none apart."""
    named = [one.availability_zones for one in wanted if one.availability_zones]
    return [
        zone.lower()
        for zone in (named[0] if named else ())
        if lies_in(zone, region) and all(allows(zones, zone) for zones in named[1:])
    ]


def lies_in(zone: str, region: str) -> bool:
    zone, region = zone.lower(), region.lower()
    return zone.startswith(region) and bool(_ZONE_SUFFIX.fullmatch(zone, len(region)))


def markets(wanted: Constraints) -> tuple[bool, ...]:
    """The values of `spot` that are allowed."""
    if wanted.spot_policy == SpotPolicy.SPOT_POLICY_AUTO:
        return False, True
    return (wanted.spot_policy == SpotPolicy.SPOT_POLICY_SPOT,)


def price_cap(wanted: Constraints) -> int:
    """The most to pay, in nano-dollars an hour."""
    if not wanted.max_price_usd:
        return _UNBOUNDED
    return int(min(Decimal(wanted.max_price_usd).scaleb(9), Decimal(_UNBOUNDED)))


def milli_range(cores: CoreRange) -> tuple[int, int]:
    return _bounded(cores.min * 1000), _bounded(cores.max * 1000, cores.HasField("max"))


def byte_range(sizes: SizeRange) -> tuple[int, int]:
    return _bounded(sizes.min_gb * GB), _bounded(sizes.max_gb * GB, sizes.HasField("max_gb"))


def _bounded(amount: float, is_stated: bool = True) -> int:
    return round(amount) if is_stated and amount < _UNBOUNDED else _UNBOUNDED


def _first(checks: Iterator[_Check]) -> Reason.ValueType:
    return next((reason for reason, holds in checks if not holds), FITS)


def _minima(resources: Resources, machine: Machine, blocks: int) -> Iterator[_Check]:
    # A GPU that ails now may mend, so it counts.
    if resources.HasField("gpu"):
        usable = [gpu for gpu in machine.gpus if matches(resources.gpu, gpu)]
        yield Reason.REJECTION_REASON_GPU, visible_gpus(resources.gpu, usable) is not None
    least, disk = least_size(resources), machine.disk_bytes
    yield Reason.REJECTION_REASON_CPU, resources.cpu.arch in (0, machine.arch)
    yield Reason.REJECTION_REASON_CPU, least.cpu_milli <= machine.size.cpu_milli
    yield Reason.REJECTION_REASON_MEMORY, least.memory_bytes <= machine.size.memory_bytes
    yield Reason.REJECTION_REASON_DISK, disk is None or byte_range(resources.disk.size)[0] <= disk
    count = block_count(machine.size, blocks)
    yield Reason.REJECTION_REASON_BLOCKS, count == SHARED or machine.size.gpus % count == 0


def _maxima(resources: Resources, machine: Machine, blocks: int) -> Iterator[_Check]:
    share = share_of(resources, machine, blocks, Room(machine.size, machine.gpus))
    if share is None:
        yield Reason.REJECTION_REASON_GPU, False
        return
    held, disk = share.size, machine.disk_bytes or 0
    if resources.HasField("gpu"):
        total = math.fsum(gpu.memory_gb for gpu in machine.gpus if gpu.id in share.held_gpus)
        yield Reason.REJECTION_REASON_GPU, held.gpus <= gpu_counts(resources.gpu)[1]
        yield Reason.REJECTION_REASON_GPU, in_range(total, resources.gpu.total_memory)
    yield Reason.REJECTION_REASON_CPU, held.cpu_milli <= milli_range(resources.cpu.count)[1]
    yield Reason.REJECTION_REASON_MEMORY, held.memory_bytes <= byte_range(resources.memory)[1]
    yield Reason.REJECTION_REASON_DISK, disk <= byte_range(resources.disk.size)[1]


def _whole(resources: Resources, machine: Machine) -> Iterator[_Check]:
    size, disk = machine.size, machine.disk_bytes
    if resources.HasField("gpu"):
        wanted, total = resources.gpu, math.fsum(gpu.memory_gb for gpu in machine.gpus)
        yield Reason.REJECTION_REASON_GPU, all(matches(wanted, gpu) for gpu in machine.gpus)
        yield Reason.REJECTION_REASON_GPU, _between(size.gpus, gpu_counts(wanted))
        yield Reason.REJECTION_REASON_GPU, in_range(total, wanted.total_memory)
    yield Reason.REJECTION_REASON_CPU, resources.cpu.arch in (0, machine.arch)
    yield Reason.REJECTION_REASON_CPU, _between(size.cpu_milli, milli_range(resources.cpu.count))
    yield Reason.REJECTION_REASON_MEMORY, _between(size.memory_bytes, byte_range(resources.memory))
    if disk is not None:
        yield Reason.REJECTION_REASON_DISK, _between(disk, byte_range(resources.disk.size))


def _floors(stated: Sequence[Resources], machine: Machine) -> Iterator[_Check]:
    if not any(one.cpu.count.ListFields() for one in stated):
        yield Reason.REJECTION_REASON_CPU, machine.size.cpu_milli >= FLOOR.cpu_milli
    if not any(one.memory.ListFields() for one in stated):
        yield Reason.REJECTION_REASON_MEMORY, machine.size.memory_bytes >= FLOOR.memory_bytes
    if not any(one.disk.size.ListFields() for one in stated):
        yield Reason.REJECTION_REASON_DISK, (machine.disk_bytes or 0) >= FLOOR_DISK_BYTES


def _policies(wanted: Constraints, machine: Machine) -> Iterator[_Check]:
    backend = (machine.backend, machine.backend_type)
    yield Reason.REJECTION_REASON_BACKEND, any(allows(wanted.backends, one) for one in backend)
    yield Reason.REJECTION_REASON_REGION, allows(wanted.regions, machine.region)
    yield Reason.REJECTION_REASON_ZONE, allows(wanted.availability_zones, machine.zone)
    types = wanted.instance_types
    yield Reason.REJECTION_REASON_INSTANCE_TYPE, allows(types, machine.instance_type)
    yield Reason.REJECTION_REASON_SPOT_POLICY, machine.spot in markets(wanted)
    yield Reason.REJECTION_REASON_MAX_PRICE, machine.rate_nanos <= price_cap(wanted)


def allows(names: Sequence[str], name: str) -> bool:
    return not names or name.lower() in map(str.lower, names)


def _between(amount: int, ends: tuple[int, int]) -> bool:
    return ends[0] <= amount <= ends[1]
