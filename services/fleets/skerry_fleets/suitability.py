"""Whether a host could ever hold a request, and if not, why."""

from collections import Counter

from skerry.common.v1.resources_pb2 import CpuArch, Resources
from skerry.fleets.v1.internal_pb2 import AllocationRequest, InstanceChoice
from skerry.fleets.v1.spec_pb2 import Runtime
from skerry.money import format_usd
from skerry.offers.v1.offers_pb2 import Constraints, Miss
from skerry.offers.v1.offers_pb2 import RejectionReason as Reason
from skerry_fleets.model import LOCAL, Fleet, Host, Instance, InstancePhase
from skerry_fleets.sizing import block_count, build_of
from skerry_spec import format_gpu
from skerry_spec.fitting import GB, SHARED, Machine, Size, least_size, misfit
from skerry_spec.units import format_size

_ARCHES: dict[int, str] = {CpuArch.CPU_ARCH_X86: "x86 ", CpuArch.CPU_ARCH_ARM: "Arm "}
# A key of the spec, and what it constrains of a machine.
_PLACES: dict[int, tuple[str, str]] = {
    Reason.REJECTION_REASON_BACKEND: ("backends", "backend"),
    Reason.REJECTION_REASON_REGION: ("regions", "region"),
    Reason.REJECTION_REASON_ZONE: ("availability_zones", "zone"),
    Reason.REJECTION_REASON_INSTANCE_TYPE: ("instance_types", "instance_type"),
}


def runtime_of(instance: Instance) -> Runtime.ValueType:
    if instance.runtime:
        return Runtime.ValueType(instance.runtime)
    # An engine that is only away must not turn containers into plain processes.
    return Runtime.RUNTIME_DOCKER if instance.has_had_engine else Runtime.RUNTIME_PROCESS


def defect(instance: Instance) -> str:
    """Why a host that answers cannot take work as its fleet describes it."""
    if not instance.has_enrolled:
        return ""
    facts, blocks = instance.facts, block_count(instance)
    if runtime_of(instance) == Runtime.RUNTIME_DOCKER and facts.docker_problem:
        return f"{facts.docker_problem} Or give its fleet `runtime: process`."
    if instance.peer_network and not instance.peer_address:
        return (
            f"It has no address in the `network` {instance.peer_network}. "
            "Correct that, or give the host an `internal_ip`."
        )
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


def takes_work(instance: Instance) -> bool:
    return instance.phase is InstancePhase.READY and not defect(instance)


def names_fleet(request: AllocationRequest, fleet: Fleet) -> bool:
    return fleet.name in request.fleets or f"{fleet.project}/{fleet.name}" in request.fleets


def is_picked(request: AllocationRequest, host: Host) -> bool:
    """Whether the request's `instances` allow the host."""
    return not request.instances or any(_picks(choice, host) for choice in request.instances)


def obstacle(request: AllocationRequest, wanted: Constraints, host: Host) -> Miss | None:
    """Why the request would not fit even on the empty host. One never heard from might fit."""
    instance, machine = host.instance, build_of(host.instance).machine
    if host.fleet.name == LOCAL and not request.by_admin:
        why = "runs jobs as the server's own user, so only the installation's admins may use it"
        return Miss(reason=Reason.REJECTION_REASON_PERMISSION, message=why)
    if not (instance.has_enrolled or instance.is_rented) or defect(instance):
        return None
    lacks_engine = instance.has_enrolled and not instance.has_had_engine
    if lacks_engine and (need := _beyond_process(request, instance)):
        why = f"{need}. {instance.facts.docker_problem.rstrip('.')}"
        return Miss(reason=Reason.REJECTION_REASON_RUNTIME, message=why)
    if reason := misfit(wanted, machine, instance.blocks):
        return Miss(reason=reason, message=_shortfall(reason, wanted, machine))
    return None


def describe_needs(resources: Resources) -> str:
    gpus = f"gpu {format_gpu(resources.gpu)}" if resources.HasField("gpu") else ""
    disk = resources.disk.size.min_gb
    storage = f", with a {format_size(disk)} disk" if disk else ""
    return _amounts(least_size(resources), resources.cpu.arch, gpus) + storage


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


def _shortfall(reason: Reason.ValueType, wanted: Constraints, machine: Machine) -> str:
    if reason == Reason.REJECTION_REASON_DISK:
        return f"has a disk of only {format_size((machine.disk_bytes or 0) / GB)}"
    if reason == Reason.REJECTION_REASON_SPOT_POLICY:
        if machine.spot:
            return "is a spot machine, which needs `spot_policy: spot` or `auto`"
        return "is not a spot machine, as `spot_policy: spot` asks"
    if reason == Reason.REJECTION_REASON_MAX_PRICE:
        return f"costs ${format_usd(machine.rate_nanos)}/h, above max_price {wanted.max_price_usd}"
    if reason in _PLACES:
        key, attribute = _PLACES[reason]
        place = getattr(machine, attribute)
        own = f"has {attribute.replace('_', ' ')} {place or 'unknown'}"
        named = ", ".join(getattr(wanted, key)[:5])
        return f"{own if machine.backend else 'is not rented'}, and `{key}` allows only {named}"
    resources = wanted.resources
    gpus = _gpus(machine) if resources.HasField("gpu") else ""
    return f"has {_amounts(machine.size, machine.arch if resources.cpu.arch else 0, gpus)}"


def _gpus(machine: Machine) -> str:
    models = Counter(
        f"{gpu.name} {format_size(gpu.memory_gb)}" if gpu.memory_gb else gpu.name
        for gpu in machine.gpus
    )
    return ", ".join(f"{count} x {model}" for model, count in models.items()) or "no GPU"


def _amounts(size: Size, arch: int, gpus: str) -> str:
    plural = "s" if size.cpu_milli > 1000 else ""
    cpus = f"{size.cpu_milli / 1000:.10g} {_ARCHES.get(arch, '')}CPU{plural}"
    return f"{gpus}{', ' if gpus else ''}{cpus} and {format_size(size.memory_bytes / GB)} of memory"
