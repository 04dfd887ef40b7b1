"""A spec in brief."""

from google.protobuf.duration_pb2 import Duration

from skerry.common.v1.resources_pb2 import CpuArch, Resources
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_cli.views.values import word
from skerry_spec.units import format_duration, format_size

COMMAND_LINES_SHOWN = 10


def spec_fields(spec: RunSpec) -> list[tuple[str, str]]:
    """Labelled values. Env values are left out, as they may be secret."""
    lines = [line for command in spec.commands for line in command.split("\n") if line.strip()]
    if (hidden := len(lines) - COMMAND_LINES_SHOWN) > 1:
        lines[COMMAND_LINES_SHOWN:] = [f"... and {hidden} more lines"]
    return [
        *(("" if number else "Commands", line) for number, line in enumerate(lines)),
        ("Env", ", ".join(sorted(spec.env))),
        ("Working dir", spec.working_dir),
        ("Resources", _resources(spec.resources)),
        ("Max duration", _limit(spec.max_duration) if spec.HasField("max_duration") else ""),
        ("Stop duration", _limit(spec.stop_duration) if spec.HasField("stop_duration") else ""),
    ]


def _resources(resources: Resources) -> str:
    count, memory = resources.cpu.count, resources.memory
    cores = _range(
        f"{count.min:g}" if count.HasField("min") else "",
        f"{count.max:g}" if count.HasField("max") else "",
    )
    arch = word(CpuArch, resources.cpu.arch) if resources.cpu.arch else ""
    stated = {
        "cpu": ":".join(filter(None, (arch, cores))),
        "memory": _range(
            format_size(memory.min_gb) if memory.HasField("min_gb") else "",
            format_size(memory.max_gb) if memory.HasField("max_gb") else "",
        ),
    }
    return ", ".join(f"{name} {value}" for name, value in stated.items() if value)


def _range(low: str, high: str) -> str:
    return low if low == high else f"{low}..{high}"


def _limit(limit: Duration) -> str:
    return "off" if limit.seconds < 0 else format_duration(limit.ToTimedelta())
