"""What part of one machine a request takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Final

from skerry.common.v1.resources_pb2 import CoreRange, Gpu, GpuDevice, Resources, SizeRange
from skerry.money import parse_usd
from skerry.offers.v1.offers_pb2 import Offer
from skerry_spec.gpus import canonical_name

GB: Final = 2**30
# A machine's `blocks` is a number of equal shares, or one of these.
SHARED: Final = 0
AUTO: Final = -1


@dataclass(frozen=True)
class Size:
    cpu_milli: int = 0
    memory_bytes: int = 0
    gpus: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(
            self.cpu_milli + other.cpu_milli,
            self.memory_bytes + other.memory_bytes,
            self.gpus + other.gpus,
        )

    def __sub__(self, other: "Size") -> "Size":
        return Size(
            self.cpu_milli - other.cpu_milli,
            self.memory_bytes - other.memory_bytes,
            self.gpus - other.gpus,
        )

    def within(self, room: "Size") -> bool:
        return (
            self.cpu_milli <= room.cpu_milli
            and self.memory_bytes <= room.memory_bytes
            and self.gpus <= room.gpus
        )


UNSTATED: Final = Size(cpu_milli=100, memory_bytes=128 * 2**20)


@dataclass(frozen=True)
class Machine:
    """An instance or an offer. A host of one's own has no backend, region or type."""

    size: Size
    arch: int = 0
    disk_bytes: int | None = None  # None where the renter chooses.
    gpus: Sequence[GpuDevice] = ()
    backend: str = ""
    backend_type: str = ""
    region: str = ""
    zone: str = ""
    instance_type: str = ""
    spot: bool = False
    rate_nanos: int = 0


@dataclass(frozen=True)
class Room:
    size: Size
    gpus: Sequence[GpuDevice]


@dataclass(frozen=True)
class Share:
    size: Size
    # Rounding up to whole blocks may hold GPUs that the job did not ask for, and does not see.
    held_gpus: tuple[str, ...]
    visible_gpus: tuple[str, ...]


def least_size(resources: Resources) -> Size:
    """A range gets its minimum; with none, the unstated amount, as far as its maximum allows."""
    return Size(_cpu_milli(resources.cpu.count), _memory_bytes(resources.memory))


def machine_of(offer: Offer, backend_type: str = "") -> Machine:
    """The machine that an offer promises, with made-up IDs for its GPUs."""
    gpus = tuple(
        GpuDevice(
            id=f"offered-{number}",
            vendor=offer.gpu_vendor,
            name=offer.gpu_name,
            memory_gb=offer.gpu_memory_gb or None,
            compute_capability=offer.gpu_compute_capability,
        )
        for number in range(offer.gpu_count)
    )
    return Machine(
        size=Size(round(offer.cpus * 1000), round(offer.memory_gb * GB), len(gpus)),
        arch=offer.cpu_arch,
        disk_bytes=round(offer.disk_gb * GB) or None,
        gpus=gpus,
        backend=offer.backend,
        backend_type=backend_type or offer.backend_type,
        region=offer.region,
        zone=offer.zone,
        instance_type=offer.instance_type,
        spot=offer.spot,
        rate_nanos=parse_usd(offer.price_usd or "0"),
    )


def block_count(size: Size, blocks: int) -> int:
    return (size.gpus or max(1, size.cpu_milli // 1000)) if blocks == AUTO else blocks


def share_of(resources: Resources, machine: Machine, blocks: int, room: Room) -> Share | None:
    """The smallest share of the machine that meets the request, if there is room for it."""
    least = least_size(resources)
    wanted = resources.gpu if resources.HasField("gpu") else None
    usable = [
        gpu for gpu in room.gpus if wanted is not None and not gpu.problem and matches(wanted, gpu)
    ]
    for size in _sizes(machine.size, block_count(machine.size, blocks), least):
        if not size.within(room.size):
            return None
        visible = visible_gpus(wanted, usable[: size.gpus])
        if least.within(size) and visible is not None:
            # Pad with those that are of least use to others.
            spare = sorted(room.gpus, key=lambda gpu: not gpu.problem)
            padding = [gpu.id for gpu in spare if gpu.id not in visible]
            return Share(size, (*visible, *padding[: size.gpus - len(visible)]), visible)
    return None


def matches(wanted: Gpu, gpu: GpuDevice) -> bool:
    """What a host does not say of a GPU meets no demand."""
    return (
        wanted.vendor in (0, gpu.vendor)
        and (not wanted.name or model_key(gpu.name) in map(model_key, wanted.name))
        and in_range(gpu.memory_gb, wanted.memory)
        and capability(gpu.compute_capability) >= capability(wanted.compute_capability)
    )


def gpu_counts(wanted: Gpu) -> tuple[int, int]:
    """The fewest and the most."""
    count = wanted.count
    return count.min if count.ListFields() else 1, count.max if count.HasField("max") else 2**32


def _sizes(whole: Size, blocks: int, least: Size) -> Iterator[Size]:
    if blocks == SHARED:
        for gpus in range(whole.gpus + 1):
            yield Size(least.cpu_milli, least.memory_bytes, gpus)
    for held in range(1, blocks + 1):
        yield Size(
            whole.cpu_milli * held // blocks,
            whole.memory_bytes * held // blocks,
            whole.gpus * held // blocks,
        )


def visible_gpus(wanted: Gpu | None, offered: Sequence[GpuDevice]) -> tuple[str, ...] | None:
    """As many of the offered GPUs as the request takes, or None if they are too few."""
    if wanted is None:
        return ()
    fewest, most = gpu_counts(wanted)
    for count in range(min(most, len(offered)), fewest - 1, -1):
        if in_range(math.fsum(gpu.memory_gb for gpu in offered[:count]), wanted.total_memory):
            return tuple(gpu.id for gpu in offered[:count])
    return None


def in_range(size_gb: float, sizes: SizeRange) -> bool:
    return sizes.min_gb <= size_gb and (not sizes.HasField("max_gb") or 0 < size_gb <= sizes.max_gb)


@lru_cache(maxsize=1024)
def model_key(name: str) -> str:
    return canonical_name(name).lower()


def capability(text: str) -> tuple[int, int]:
    major, _, minor = text.partition(".")
    return int(major) if major.isdecimal() else 0, int(minor) if minor.isdecimal() else 0


def _cpu_milli(cores: CoreRange) -> int:
    most = cores.max * 1000 if cores.HasField("max") else math.inf
    return max(1, round(cores.min * 1000 or min(UNSTATED.cpu_milli, most)))


def _memory_bytes(memory: SizeRange) -> int:
    most = memory.max_gb * GB if memory.HasField("max_gb") else math.inf
    return max(1, round(memory.min_gb * GB or min(UNSTATED.memory_bytes, most)))
