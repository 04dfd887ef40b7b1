"""Parts of a spec in their one-line forms, for people to read. Sizes are rounded."""

from collections.abc import Callable

from google.protobuf.duration_pb2 import Duration

from skerry.common.v1.resources_pb2 import (
    CoreRange,
    CountRange,
    Cpu,
    CpuArch,
    Gpu,
    GpuVendor,
    Resources,
    SizeRange,
)
from skerry.fleets.v1.spec_pb2 import FleetNodes
from skerry.runs.v1.spec_pb2 import Port
from skerry_spec.scalars import word_of
from skerry_spec.units import format_duration, format_number, format_size


def format_range(ends: CoreRange | CountRange | SizeRange | FleetNodes) -> str:
    """`4`, `2..8`, `24GB..`, or nothing for a range with no ends."""
    show: Callable[[float], str] = format_size if isinstance(ends, SizeRange) else format_number
    stated = {field.name[:3]: show(value) for field, value in ends.ListFields()}
    low, high = stated.get("min", ""), stated.get("max", "")
    return low if low == high else f"{low}..{high}"


def format_cpu(cpu: Cpu) -> str:
    return ":".join(filter(None, (word_of(CpuArch, cpu.arch), format_range(cpu.count))))


def format_gpu(gpu: Gpu) -> str:
    """`H100,A100:80GB:8`, and after it in brackets what that form cannot say."""
    parts = (
        word_of(GpuVendor, gpu.vendor),
        ",".join(gpu.name),
        format_range(gpu.memory),
        format_range(gpu.count),
    )
    text = ":".join(filter(None, parts)) or "1.."
    rest = _labelled(
        total_memory=format_range(gpu.total_memory), compute_capability=gpu.compute_capability
    )
    return f"{text} ({rest})" if rest else text


def format_resources(resources: Resources) -> str:
    """`cpu 4, memory 16GB.., gpu A100:2`, with only what is stated."""
    return _labelled(
        cpu=format_cpu(resources.cpu),
        memory=format_range(resources.memory),
        gpu=format_gpu(resources.gpu) if resources.HasField("gpu") else "",
        disk=format_range(resources.disk.size),
        shm_size=format_size(resources.shm_size_gb) if resources.HasField("shm_size_gb") else "",
    )


def format_limit(limit: Duration) -> str:
    """`1h30m`, or `off`."""
    return "off" if limit.seconds < 0 else format_duration(limit.ToTimedelta())


def format_port(port: Port) -> str:
    local = port.local_port if port.HasField("local_port") else "*"
    return f"{local}" if local == port.container_port else f"{local}:{port.container_port}"


def _labelled(**values: str) -> str:
    return ", ".join(f"{label} {value}" for label, value in values.items() if value)
