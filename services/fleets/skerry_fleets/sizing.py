"""What part of one host a request takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skerry.common.v1.resources_pb2 import CoreRange, Gpu, GpuDevice, Resources, SizeRange
from skerry_fleets.model import AUTO, SHARED, Instance, Size
from skerry_spec.gpus import canonical_name

GB = 2**30
UNSTATED = Size(cpu_milli=100, memory_bytes=128 * 2**20)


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


def block_count(instance: Instance) -> int:
    if instance.blocks == AUTO:
        return len(instance.facts.gpus) or instance.facts.cpus
    return instance.blocks


def share_of(resources: Resources, instance: Instance, room: Room) -> Share | None:
    """The smallest share of the instance that meets the request, if there is room for it."""
    least = least_size(resources)
    wanted = resources.gpu if resources.HasField("gpu") else None
    usable = [
        gpu for gpu in room.gpus if wanted is not None and not gpu.problem and matches(wanted, gpu)
    ]
    for size in _sizes(instance, least):
        if not size.within(room.size):
            return None
        visible = _visible(wanted, usable[: size.gpus])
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
        and (not wanted.name or _key(gpu.name) in map(_key, wanted.name))
        and _in_range(gpu.memory_gb, wanted.memory)
        and _version(gpu.compute_capability) >= _version(wanted.compute_capability)
    )


def _sizes(instance: Instance, least: Size) -> Iterator[Size]:
    whole, blocks = instance.size, block_count(instance)
    if blocks == SHARED:
        for gpus in range(whole.gpus + 1):
            yield Size(least.cpu_milli, least.memory_bytes, gpus)
    for held in range(1, blocks + 1):
        yield Size(
            whole.cpu_milli * held // blocks,
            whole.memory_bytes * held // blocks,
            whole.gpus * held // blocks,
        )


def _visible(wanted: Gpu | None, offered: Sequence[GpuDevice]) -> tuple[str, ...] | None:
    """As many of the offered GPUs as the request takes, or None if they are too few."""
    if wanted is None:
        return ()
    fewest = wanted.count.min if wanted.count.ListFields() else 1
    most = wanted.count.max if wanted.count.HasField("max") else len(offered)
    for count in range(min(most, len(offered)), fewest - 1, -1):
        if _in_range(sum(gpu.memory_gb for gpu in offered[:count]), wanted.total_memory):
            return tuple(gpu.id for gpu in offered[:count])
    return None


def _in_range(size_gb: float, sizes: SizeRange) -> bool:
    return sizes.min_gb <= size_gb and (not sizes.HasField("max_gb") or 0 < size_gb <= sizes.max_gb)


def _key(name: str) -> str:
    return canonical_name(name).lower()


def _version(text: str) -> tuple[int, int]:
    major, _, minor = text.partition(".")
    return int(major) if major.isdecimal() else 0, int(minor) if minor.isdecimal() else 0


def _cpu_milli(cores: CoreRange) -> int:
    most = cores.max * 1000 if cores.HasField("max") else math.inf
    return max(1, round(cores.min * 1000 or min(UNSTATED.cpu_milli, most)))


def _memory_bytes(memory: SizeRange) -> int:
    most = memory.max_gb * GB if memory.HasField("max_gb") else math.inf
    return max(1, round(memory.min_gb * GB or min(UNSTATED.memory_bytes, most)))
