"""Hosts and requests for the decision modules."""

from datetime import UTC, datetime, timedelta

from skerry.common.v1.resources_pb2 import CPU_ARCH_X86, GPU_VENDOR_NVIDIA, GpuDevice
from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.gateway.v1.internal_pb2 import HostFacts
from skerry_chassis.times import to_timestamp
from skerry_fleets import reasons
from skerry_fleets.model import Fleet, Host, Instance, InstancePhase
from skerry_fleets.placement import Pass, Snapshot
from skerry_fleets.quotes import Quotes
from skerry_spec import parse_gpu
from skerry_spec.fitting import GB, SHARED, Size

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def gpu(number, **fields):
    h100 = {
        "vendor": GPU_VENDOR_NVIDIA,
        "name": "H100",
        "memory_gb": 80,
        "compute_capability": "9.0",
    }
    return GpuDevice(id=f"g{number}", **{**h100, **fields})


def facts(cpus=8, gpus=0, **fields):
    cards = [gpu(number) for number in range(gpus)] if isinstance(gpus, int) else gpus
    plain = {
        "host_id": "h",
        "cpu_arch": CPU_ARCH_X86,
        "memory_bytes": 32 * GB,
        "disk_bytes": 100 * GB,
    }
    return HostFacts(cpus=cpus, gpus=cards, **{**plain, "docker_problem": "No Docker.", **fields})


def host(
    name="a",
    *,
    fleet="pool",
    project="main",
    phase=InstancePhase.READY,
    blocks=SHARED,
    runtime=0,
    held=0,
    engine_is_away=False,
    **has,
):
    packed = facts(**has).SerializeToString()
    instance = Instance(
        name,
        fleet,
        name,
        phase,
        NOON,
        blocks=blocks,
        runtime=runtime,
        packed_facts=packed,
        has_had_engine=engine_is_away or has.get("docker_problem") == "",
    )
    return Host(
        Fleet(fleet, project, fleet, "admin", NOON),
        instance,
        Size(held * 1000),
        job_count=int(held > 0),
    )


def request(name="r", cpus=1, memory_gb=1, gpu=None, age=0, arch=0, **fields):
    resources = {"cpu": {"arch": arch, "count": {"min": cpus}}, "memory": {"min_gb": memory_gb}}
    return AllocationRequest(
        id=name,
        create_time=to_timestamp(NOON - timedelta(seconds=age)),
        resources={**resources, "gpu": parse_gpu(gpu) if gpu else None},
        **{"project": "main", "by_admin": True, **fields},
    )


def snapshot(requests, hosts, fleets=(), now=NOON):
    every = sorted({*fleets, *(one.fleet for one in hosts)}, key=lambda fleet: fleet.name)
    return Snapshot(now, every, hosts, requests)


def place(requests, hosts):
    return Pass(snapshot(requests, hosts), Quotes()).run()


def refusal(wanted, hosts):
    walk = Pass(snapshot([], hosts), Quotes())
    demand = walk.demand_of(wanted)
    return reasons.refusal(demand, walk.prospects(demand), walk.fleets_of(wanted.project))
