"""Deciding where requests go."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from skerry.common.v1.resources_pb2 import CoreRange, CpuArch, Resources, SizeRange
from skerry_fleets.model import LEAVING, Allocation, Host, InstancePhase, Size
from skerry_spec.units import format_size

GB = 2**30
UNSTATED = Size(cpu_milli=100, memory_bytes=128 * 2**20)


@dataclass(frozen=True)
class Place:
    allocation: Allocation
    host: Host


@dataclass(frozen=True)
class Wait:
    allocation: Allocation
    reason: str


def size_on_shared_host(resources: Resources) -> Size:
    """A range gets its minimum; with none, the unstated amount, as far as its maximum allows."""
    return Size(_cpu_milli(resources.cpu.count), _memory_bytes(resources.memory))


def _cpu_milli(cores: CoreRange) -> int:
    most = cores.max * 1000 if cores.HasField("max") else math.inf
    return max(1, round(cores.min * 1000 or min(UNSTATED.cpu_milli, most)))


def _memory_bytes(memory: SizeRange) -> int:
    most = memory.max_gb * GB if memory.HasField("max_gb") else math.inf
    return max(1, round(memory.min_gb * GB or min(UNSTATED.memory_bytes, most)))


def place(waiting: Sequence[Allocation], hosts: Sequence[Host]) -> list[Place | Wait]:
    """Give the oldest requests room first, each on the fullest host that has enough."""
    ready = [host for host in hosts if host.instance.phase is InstancePhase.READY]
    free = {host.instance.id: host.instance.size - host.held for host in ready}
    decisions: list[Place | Wait] = []
    for request in sorted(waiting, key=lambda one: (one.create_time, one.id)):
        fitting = [
            host
            for host in ready
            if request.size.within(free[host.instance.id]) and _could_hold(host, request)
        ]
        if fitting:
            host = min(fitting, key=lambda one: (free[one.instance.id].cpu_milli, one.instance.id))
            free[host.instance.id] -= request.size
            decisions.append(Place(request, host))
        else:
            reason = refusal(request, hosts) or _why_waiting(request, hosts)
            decisions.append(Wait(request, reason))
    return decisions


def refusal(request: Allocation, hosts: Sequence[Host]) -> str:
    """Why no fleet could ever hold the request, or nothing if one could."""
    if any(_could_hold(host, request) for host in hosts):
        return ""
    own = [host for host in hosts if _serves(host, request)]
    if not own:
        return (
            f"Project {request.project} has no fleet to run on. To run on the server's own "
            "machine, remove `local_fleet: off` from config.yml and start Skerry again."
        )
    largest = max(own, key=lambda host: (host.instance.cpu_milli, host.instance.memory_bytes))
    has = _describe(largest.instance.size, largest.instance.cpu_arch if request.cpu_arch else 0)
    return (
        f"No fleet could ever hold this run. It needs {_describe(request.size, request.cpu_arch)}; "
        f"the largest host, in fleet {largest.fleet.name}, has {has}. Change `resources` to fit."
    )


def _serves(host: Host, request: Allocation) -> bool:
    return host.fleet.project == request.project and host.instance.phase not in LEAVING


def _could_hold(host: Host, request: Allocation) -> bool:
    """Whether the request fits on the host when that is empty. One never heard from might."""
    instance = host.instance
    if not _serves(host, request):
        return False
    if not instance.cpu_milli:
        return True
    return request.cpu_arch in (0, instance.cpu_arch) and request.size.within(instance.size)


def _why_waiting(request: Allocation, hosts: Sequence[Host]) -> str:
    # No free amounts here: a reason that changed with every pass would be written with every pass.
    able = [host for host in hosts if _could_hold(host, request)]
    for host in able:
        if host.instance.phase is InstancePhase.READY:
            needs = _describe(request.size, request.cpu_arch)
            return f"Waiting for room in fleet {host.fleet.name}: it needs {needs}."
    instance = able[0].instance
    waiting = f"Waiting for instance {instance.name}, which is {instance.phase}."
    return f"{waiting} {instance.message}".strip()


def _describe(size: Size, arch: int) -> str:
    kind = {CpuArch.CPU_ARCH_X86: "x86 ", CpuArch.CPU_ARCH_ARM: "Arm "}.get(
        CpuArch.ValueType(arch), ""
    )
    cpus = f"{size.cpu_milli / 1000:.10g} {kind}CPU{'s' if size.cpu_milli > 1000 else ''}"
    return f"{cpus} and {format_size(size.memory_bytes / GB)} of memory"
