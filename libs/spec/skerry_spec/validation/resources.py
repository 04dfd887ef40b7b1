"""CPUs, memory, GPUs and disk."""

import re
from typing import Final

from skerry.common.v1.resources_pb2 import CountRange, Gpu, GpuVendor, Resources
from skerry_spec.gpus import BOARD_WORD, MEMORY_WORD, canonical_name, model_numbered, vendor_of
from skerry_spec.problems import key_path, quote
from skerry_spec.scalars import word_of
from skerry_spec.units import format_size
from skerry_spec.validation.rules import Check, Quantity, Violations, each, fields, matching

MAX_GPUS: Final = 64  # On one host.
MAX_GPU_NAMES: Final = 64

_CORES: Final = Quantity(0.001, 1_000_000)
_SIZE: Final = Quantity(1 / 1024, 1024 * 1024, format_size)
_GPU_NAME: Final = re.compile(r"[A-Za-z][A-Za-z0-9 ._-]{0,63}")


def resource_violations(path: str, resources: Resources) -> Violations:
    return fields(path, resources, _RESOURCES)


def gpu_violations(path: str, gpu: Gpu) -> Violations:
    yield from fields(path, gpu, _GPU)
    vendor = word_of(GpuVendor, gpu.vendor)
    for name in gpu.name[:MAX_GPU_NAMES] if vendor else ():
        if (maker := vendor_of(name)) not in (None, vendor):
            message = f"{quote(name)} is made by `{maker}`, not `{vendor}`; remove the vendor"
            yield key_path(path, "vendor"), message


def _gpu_name(path: str, name: str) -> Violations:
    model = canonical_name(name)
    if meant := model_numbered(model):
        yield path, f"{quote(name)} is not a GPU's name; did you mean `{meant}`?"
    elif not (_GPU_NAME.fullmatch(name) and _GPU_NAME.fullmatch(model)):
        yield path, f"{quote(name)} is not a GPU's name; write one such as `H100` or `RTX4090`"
    elif BOARD_WORD.search(name):
        yield path, f"price catalogs do not tell the boards of a model apart; write `{model}`"
    elif MEMORY_WORD.search(name):
        remedy = f"write `{model}`, and give one size or range for all the names as `memory`"
        yield path, f"{quote(name)} has a size of its own; {remedy}"


def _gpu_count(path: str, count: CountRange) -> Violations:
    if count.min > MAX_GPUS:
        model = model_numbered(str(count.min))
        remedy = f"for the memory of each write `{count.min}GB`, and for more hosts use `nodes`"
        remedy = f"did you mean the name `{model}`?" if model else remedy
        yield path, f"{count.min} is a count, and a host has at most {MAX_GPUS} GPUs; {remedy}"
    elif count.HasField("max") and not count.max and not count.HasField("min"):
        yield path, "has a maximum of 0 and no minimum; for no GPU write `0`"
    else:
        yield from Quantity(0, 1024).range(path, count)


_GPU: Final[dict[str, Check]] = {
    "name": each(_gpu_name, most=MAX_GPU_NAMES),
    "count": _gpu_count,
    "memory": _SIZE.range,
    "total_memory": _SIZE.range,
    "compute_capability": matching(
        r"[0-9]{1,2}(\.[0-9])?", "a compute capability", "write the lowest, such as `7.5`"
    ),
}
_RESOURCES: Final[dict[str, Check]] = {
    "cpu": lambda path, cpu: _CORES.range(f"{path}.count", cpu.count),
    "memory": _SIZE.range,
    "gpu": gpu_violations,
    "disk": lambda path, disk: _SIZE.range(f"{path}.size", disk.size),
    "shm_size": _SIZE.number,
}
