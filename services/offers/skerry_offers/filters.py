"""The rows that meet one constraint. Each is worked out on whole columns, and then remembered."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Concatenate, Final, ParamSpec, TypeVar

import numpy as np

from skerry.common.v1.resources_pb2 import Gpu, GpuDevice, GpuVendor, Resources, SizeRange
from skerry.offers.v1.offers_pb2 import Constraints
from skerry_offers.catalog import Gpus
from skerry_offers.prices import Prices
from skerry_offers.table import Flags, Numbers, Rows, Table
from skerry_spec import fitting
from skerry_spec.fitting_shares import gpu_counts, in_range

P = ParamSpec("P")
T = TypeVar("T")

# Each takes a bit for each row. This is what keeps memory apart from the number of fleets.
REMEMBERED: Final = 1536
_MOST_BYTES: Final = 2**49

Names = tuple[str, ...]


def _remembered(
    method: Callable[Concatenate["Filters", P], T],
) -> Callable[Concatenate["Filters", P], T]:
    @wraps(method)
    def recall(self: "Filters", /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (method, args)
        if key in self.memory:
            self.memory.move_to_end(key)
        else:
            self.memory[key] = method(self, *args, **kwargs)
            if len(self.memory) > REMEMBERED:
                self.memory.popitem(last=False)
        return self.memory[key]  # type: ignore[return-value]

    return recall


class Filters:
    """Messages are passed packed, so that they can be keys."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.memory: OrderedDict[Hashable, object] = OrderedDict()
        self._devices = [_device(gpus) for gpus in table.gpus]

    @_remembered
    def rentable(self) -> Rows:
        return self.table.rows_with(self.table.site_of, [one.launches for one in self.table.sites])

    @_remembered
    def backends(self, names: Names) -> Rows:
        named = _lowered(names)
        flags = [
            one.backend.lower() in named or one.backend_type in named for one in self.table.sites
        ]
        return self.table.rows_with(self.table.site_of, flags)

    @_remembered
    def backends_but(self, names: Names) -> Rows:
        """By their exact names, and not by their types."""
        flags = [one.backend not in names for one in self.table.sites]
        return self.table.rows_with(self.table.site_of, flags)

    @_remembered
    def regions(self, names: Names) -> Rows:
        named = _lowered(names)
        flags = [one.region.lower() in named for one in self.table.sites]
        return self.table.rows_with(self.table.site_of, flags)

    @_remembered
    def zones(self, *lists: Names) -> Rows:
        wanted = [Constraints(availability_zones=names) for names in lists]
        flags = [
            all(fitting.allows(names, one.zone) for names in lists)
            if one.zone
            else bool(fitting.zones_for(wanted, one.region))
            for one in self.table.sites
        ]
        return self.table.rows_with(self.table.site_of, flags)

    @_remembered
    def instance_types(self, names: Names) -> Rows:
        named = _lowered(names)
        flags = [one.lower() in named for one in self.table.instance_types]
        return self.table.rows_with(self.table.type_of, flags)

    @_remembered
    def market(self, spot: bool) -> Rows:
        return self.table.spot if spot else self.table.everything ^ self.table.spot

    @_remembered
    def price(self, most_nanos: int, disk_bytes: int) -> Rows:
        return self.prices(disk_bytes).at_most(most_nanos)

    @_remembered
    def prices(self, disk_bytes: int) -> Prices:
        return Prices(self.table, disk_bytes / fitting.GB)

    @_remembered
    def arch(self, arch: int) -> Rows:
        return self._rows(self.table.arch == arch)

    @_remembered
    def cpu(self, low: int, high: int) -> Rows:
        return self._rows(_between(self.table.cpu_milli, low, high))

    @_remembered
    def memory_size(self, low: int, high: int) -> Rows:
        return self._rows(_between(self.table.memory_bytes, low, high))

    @_remembered
    def disk(self, low: int, high: int, chosen: int) -> Rows:
        sizes = self.table.disk_bytes
        return self._rows(_between(np.where(sizes > 0, sizes, chosen), low, high))

    @_remembered
    def divisible(self, blocks: int) -> Rows:
        return self._rows(self.table.gpu_count % blocks == 0)

    @_remembered
    def all_gpus(self, packed: bytes) -> Rows:
        """The machine as a whole has such GPUs."""
        wanted = Gpu.FromString(packed)
        fewest, most = gpu_counts(wanted)
        flags = [
            fewest <= gpus.count_ <= most
            and (not gpus.count_ or fitting.matches(wanted, device))
            and in_range(gpus.count_ * gpus.memory_gb, wanted.total_memory)
            for gpus, device in zip(self.table.gpus, self._devices, strict=True)
        ]
        return self._rows(np.array(flags, bool).take(self.table.gpus_of))

    @_remembered
    def enough_gpus(self, packed: bytes) -> Rows:
        return self._rows(self._gpus_needed(packed) >= 0)

    @_remembered
    def share(self, packed: bytes, blocks: int) -> tuple[Rows, Rows, Rows]:
        """Where the run's share has no more GPUs, CPU and memory than it asks for, in turn."""
        wanted, table = Resources.FromString(packed), self.table
        gpus, cpu_milli, memory_bytes = self._share_sizes(wanted, blocks)
        few_gpus = np.ones(len(gpus), bool)
        if wanted.HasField("gpu"):
            few_gpus = (gpus <= gpu_counts(wanted.gpu)[1]) & _within(
                gpus * table.gpu_memory_gb, wanted.gpu.total_memory
            )
        return (
            self._rows(few_gpus),
            self._rows(cpu_milli <= fitting.milli_range(wanted.cpu.count)[1]),
            self._rows(memory_bytes <= fitting.byte_range(wanted.memory)[1]),
        )

    def _share_sizes(self, wanted: Resources, blocks: int) -> tuple[Numbers, Numbers, Numbers]:
        table, least = self.table, fitting.least_size(wanted)
        gpus = np.zeros_like(table.gpu_count)
        if wanted.HasField("gpu"):
            gpus = self._gpus_needed(wanted.gpu.SerializeToString())
        cpu_milli = np.full_like(gpus, least.cpu_milli)
        memory_bytes = np.full_like(gpus, min(least.memory_bytes, _MOST_BYTES))
        if blocks == fitting.SHARED:
            return gpus, cpu_milli, memory_bytes
        per_cpu = np.maximum(1, table.cpu_milli // 1000)
        automatic = np.where(table.gpu_count > 0, table.gpu_count, per_cpu)
        count = automatic if blocks == fitting.AUTO else np.full_like(gpus, blocks)
        wholes = (table.gpu_count, table.cpu_milli, table.memory_bytes)
        held = np.ones_like(gpus)
        for needed, whole in zip((gpus, cpu_milli, memory_bytes), wholes, strict=True):
            held = np.maximum(held, -(-needed * count // np.maximum(1, whole)))
        held = np.minimum(held, count)
        return wholes[0] * held // count, wholes[1] * held // count, wholes[2] * held // count

    @_remembered
    def _gpus_needed(self, packed: bytes) -> Numbers:
        """For each kind of hardware, the fewest of its GPUs that will do, or -1."""
        wanted, needed = Gpu.FromString(packed), []
        (fewest, most), total = gpu_counts(wanted), wanted.total_memory
        for gpus, device in zip(self.table.gpus, self._devices, strict=True):
            usable = gpus.count_ if fitting.matches(wanted, device) else 0
            counts = range(fewest, min(most, usable) + 1)
            needed.append(next((n for n in counts if in_range(n * gpus.memory_gb, total)), -1))
        return np.array(needed, np.int64).take(self.table.gpus_of)

    def _rows(self, hardware: Flags) -> Rows:
        if hardware.all():
            return self.table.everything
        return self.table.rows_with(self.table.hardware_of, hardware)


def _device(gpus: Gpus) -> GpuDevice:
    return GpuDevice(
        vendor=GpuVendor.ValueType(gpus.vendor),
        name=gpus.name,
        memory_gb=gpus.memory_gb,
        compute_capability=gpus.compute_capability,
    )


def _lowered(names: Names) -> set[str]:
    return {name.lower() for name in names}


def _between(amounts: Numbers, low: int, high: int) -> Flags:
    return (low <= amounts) & (amounts <= high)


def _within(sizes_gb: "np.typing.NDArray[np.float64]", sizes: SizeRange) -> Flags:
    large_enough = sizes_gb >= sizes.min_gb
    if not sizes.HasField("max_gb"):
        return large_enough
    return large_enough & (sizes_gb > 0) & (sizes_gb <= sizes.max_gb)
