"""Whether a host could ever hold a request, and if not, why."""

from collections import Counter

from skerry.common.v1.resources_pb2 import CpuArch, GpuDevice, Resources
from skerry.fleets.v1.internal_pb2 import AllocationRequest, InstanceChoice
from skerry.fleets.v1.spec_pb2 import Runtime
from skerry_fleets.model import LOCAL, Host, Instance
from skerry_fleets.sizing import block_count, share_of
from skerry_spec import format_gpu
from skerry_spec.fitting import GB, SHARED, Room, Size, least_size
from skerry_spec.units import format_size

_ARCHES: dict[int, str] = {CpuArch.CPU_ARCH_X86: "x86 ", CpuArch.CPU_ARCH_ARM: "Arm "}


def runtime_of(instance: Instance) -> Runtime.ValueType:
    if instance.runtime:
        return Runtime.ValueType(instance.runtime)
    # An engine that is only away must not turn containers into plain processes.
    return Runtime.RUNTIME_DOCKER if instance.has_had_engine else Runtime.RUNTIME_PROCESS


def defect(instance: Instance) -> str:
    """Why a host that answers cannot take work as its fleet describes it."""
    facts, blocks = instance.facts, block_count(instance)
    if runtime_of(instance) == Runtime.RUNTIME_DOCKER and facts.docker_problem:
        return f"{facts.docker_problem} Or give its fleet `runtime: process`."
    if blocks != SHARED and len(facts.gpus) % blocks:
        return (
            f"Its {len(facts.gpus)} GPUs do not divide into {blocks} blocks. "
            "Use `blocks: auto`, or a number that divides them."
        )
    return ""


def needs_container(request: AllocationRequest, instance: Instance) -> bool:
    return runtime_of(instance) == Runtime.RUNTIME_DOCKER or bool(
        _beyond_process(request, instance)
    )


def awaits_engine(request: AllocationRequest, instance: Instance) -> bool:
    return bool(instance.facts.docker_problem) and needs_container(request, instance)


def is_chosen(request: AllocationRequest, host: Host) -> bool:
    """Whether the request's `fleets` and `instances` allow the host."""
    names = (host.fleet.name, f"{host.fleet.project}/{host.fleet.name}")
    return (not request.fleets or any(name in request.fleets for name in names)) and (
        not request.instances or any(_picks(choice, host) for choice in request.instances)
    )


def obstacle(request: AllocationRequest, host: Host) -> str:
    """Why the request would not fit even on the empty host. One never heard from might fit."""
    instance, resources = host.instance, request.resources
    if host.fleet.name == LOCAL and not request.by_admin:
        return "runs jobs as the server's own user, so only the installation's admins may use it"
    if not instance.has_enrolled or defect(instance):
        return ""
    facts = instance.facts
    if not instance.has_had_engine and (need := _beyond_process(request, instance)):
        return f"{need}. {facts.docker_problem.rstrip('.')}"
    if resources.disk.size.min_gb * GB > facts.disk_bytes:
        return f"has a disk of only {format_size(facts.disk_bytes / GB)}"
    mended = [_as_if_well(gpu) for gpu in facts.gpus]
    if resources.cpu.arch in (0, facts.cpu_arch) and share_of(
        resources, instance, Room(instance.size, mended)
    ):
        return ""
    arch = facts.cpu_arch if resources.cpu.arch else 0
    return (
        f"has {_amounts(instance.size, arch, _gpus(instance) if resources.HasField('gpu') else '')}"
    )


def describe_needs(resources: Resources) -> str:
    gpus = f"gpu {format_gpu(resources.gpu)}" if resources.HasField("gpu") else ""
    return _amounts(least_size(resources), resources.cpu.arch, gpus)


def _beyond_process(request: AllocationRequest, instance: Instance) -> str:
    if request.container_key in ("files", "repos"):
        return (
            f"has no Docker engine, which `{request.container_key}` needs for a path outside the "
            "job's folder (a relative one, as in `source:data`, needs none)"
        )
    if request.container_key:
        return f"has no Docker engine, which `{request.container_key}` needs"
    if request.python and request.python not in instance.facts.pythons:
        return f"has neither Python {request.python} nor a Docker engine"
    if request.nvcc and not instance.facts.nvcc:
        return "has neither nvcc nor a Docker engine"
    return ""


def _picks(choice: InstanceChoice, host: Host) -> bool:
    instance = host.instance
    return (
        choice.name in ("", instance.name)
        and choice.fleet in ("", host.fleet.name, f"{host.fleet.project}/{host.fleet.name}")
        and choice.hostname.lower() in ("", instance.hostname, instance.facts.hostname.lower())
    )


def _as_if_well(gpu: GpuDevice) -> GpuDevice:
    well = GpuDevice()
    well.CopyFrom(gpu)
    well.problem = ""
    return well


def _gpus(instance: Instance) -> str:
    models = Counter(
        f"{gpu.name} {format_size(gpu.memory_gb)}" if gpu.memory_gb else gpu.name
        for gpu in instance.facts.gpus
    )
    return ", ".join(f"{count} x {model}" for model, count in models.items()) or "no GPU"


def _amounts(size: Size, arch: int, gpus: str) -> str:
    plural = "s" if size.cpu_milli > 1000 else ""
    cpus = f"{size.cpu_milli / 1000:.10g} {_ARCHES.get(arch, '')}CPU{plural}"
    return f"{gpus}{', ' if gpus else ''}{cpus} and {format_size(size.memory_bytes / GB)} of memory"
