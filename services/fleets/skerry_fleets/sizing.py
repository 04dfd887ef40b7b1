"""An instance as the machine that `skerry_spec.fitting` judges."""

from dataclasses import dataclass, replace
from functools import lru_cache

from skerry.common.v1.resources_pb2 import GpuDevice
from skerry_fleets.model import Instance
from skerry_spec import fitting
from skerry_spec.fitting import Machine


@dataclass(frozen=True)
class Build:
    """What an instance is made of, whatever runs on it."""

    machine: Machine
    # Whether its GPUs are all well and alike, so that any will do for any other.
    is_uniform: bool
    # Instances of one family differ in nothing that often rules one out.
    family: str
    # Instances of one kind can hold just the same requests.
    kind: str


@lru_cache(maxsize=8192)
def build_of(instance: Instance) -> Build:
    machine, facts = _machine(instance), instance.facts
    models = [_model(gpu) for gpu in machine.gpus]
    is_uniform = len(set(models)) <= 1 and not any(gpu.problem for gpu in machine.gpus)
    family = repr((instance.fleet_id, models, machine.arch, machine.instance_type, machine.spot))
    software = (facts.docker_problem, list(facts.pythons), facts.nvcc, instance.has_had_engine)
    setup = (instance.blocks, instance.runtime, instance.has_enrolled, bool(instance.peer_address))
    kind = repr((family, replace(machine, gpus=()), software, setup))
    return Build(machine, is_uniform, family, kind)


def block_count(instance: Instance) -> int:
    return fitting.block_count(instance.size, instance.blocks)


def _machine(instance: Instance) -> Machine:
    """Until a rented machine has answered, it is what its offer promised."""
    facts, offer = instance.facts, instance.offer
    if offer is None:
        machine = Machine(
            instance.size, disk_bytes=facts.disk_bytes, rate_nanos=instance.rate_nanos
        )
    else:
        machine = fitting.machine_of(offer)
    if not instance.has_enrolled:
        return machine
    return replace(machine, size=instance.size, arch=facts.cpu_arch, gpus=tuple(facts.gpus))


def _model(gpu: GpuDevice) -> tuple[object, ...]:
    return gpu.vendor, gpu.name, gpu.memory_gb, gpu.compute_capability, bool(gpu.problem)
