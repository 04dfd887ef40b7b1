"""Fleets and instances as the API shows them."""

from collections.abc import Sequence

from skerry.fleets.v1 import fleets_pb2 as api
from skerry.fleets.v1.spec_pb2 import RUNTIME_UNSPECIFIED, FleetSpec
from skerry.money import format_usd
from skerry_chassis.times import to_timestamp
from skerry_fleets.model import LEAVING, Fleet, Host, InstancePhase
from skerry_fleets.suitability import defect, runtime_of
from skerry_spec import redact
from skerry_spec.fitting import GB, Size


def show_fleet(fleet: Fleet, hosts: Sequence[Host], spec: FleetSpec | None = None) -> api.Fleet:
    return api.Fleet(
        id=fleet.id,
        name=fleet.name,
        project=fleet.project,
        user=fleet.user_name,
        create_time=to_timestamp(fleet.create_time),
        instances=[_instance(host) for host in hosts if host.fleet.id == fleet.id],
        spec=redact(spec) if spec else None,
        deleting=fleet.deleting,
        delete_time=to_timestamp(fleet.delete_time),
    )


def _instance(host: Host) -> api.Instance:
    instance, facts = host.instance, host.instance.facts
    return api.Instance(
        id=instance.id,
        name=instance.name,
        status=api.InstanceStatus.Value(f"INSTANCE_STATUS_{_status(host)}"),
        message=_message(host),
        price_usd=format_usd(instance.rate_nanos),
        hostname=facts.hostname,
        cpu_arch=facts.cpu_arch,
        total=_capacity(instance.size),
        allocated=_capacity(host.held),
        job_count=host.job_count,
        address=instance.address,
        gpus=facts.gpus,
        runtime=runtime_of(instance) if instance.has_enrolled else RUNTIME_UNSPECIFIED,
        reachable=instance.reachable,
    )


def _status(host: Host) -> str:
    if host.instance.phase is not InstancePhase.READY:
        return host.instance.phase.name
    return "UNHEALTHY" if defect(host.instance) else "BUSY" if host.job_count else "IDLE"


def _message(host: Host) -> str:
    instance = host.instance
    # The gateway knows neither name.
    force = f"skerry fleet delete {host.fleet.name} --instance {instance.name} --force"
    problem = instance.problem.replace("skerry fleet delete FLEET --instance NAME --force", force)
    if instance.phase in LEAVING and problem:
        return f"{problem} If it is gone for good: `{force}`." if instance.has_enrolled else ""
    if instance.phase is InstancePhase.DRAINING and host.job_count:
        return "It goes when its jobs have ended."
    if instance.phase is not InstancePhase.READY:
        return problem
    ailing = [
        f"GPU {gpu.id} takes no work. {gpu.problem}" for gpu in instance.facts.gpus if gpu.problem
    ]
    more = f" Other GPUs that take none: {len(ailing) - 1}." if len(ailing) > 1 else ""
    return defect(instance) or instance.facts.gpu_problem or "".join(ailing[:1]) + more


def _capacity(size: Size) -> api.Capacity:
    return api.Capacity(
        cpus=size.cpu_milli / 1000, memory_gb=size.memory_bytes / GB, gpus=size.gpus
    )
