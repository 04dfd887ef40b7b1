"""Fleets and instances as the API shows them."""

from collections.abc import Sequence
from datetime import datetime

from skerry.fleets.v1 import fleets_pb2 as api
from skerry.fleets.v1.spec_pb2 import RUNTIME_UNSPECIFIED, FleetSpec
from skerry.money import format_usd
from skerry_chassis.times import to_timestamp
from skerry_fleets.model import LEAVING, Fleet, Host, Instance, InstancePhase
from skerry_fleets.scale_down import releases
from skerry_fleets.suitability import defect, runtime_of
from skerry_fleets.templates import pending_count
from skerry_spec import redact
from skerry_spec.fitting import GB, Size


def show_fleet(fleet: Fleet, hosts: Sequence[Host], spec: FleetSpec | None = None) -> api.Fleet:
    own = [host for host in hosts if host.fleet.id == fleet.id]
    release_times = {one.host.instance.id: one.time for one in releases(fleet, own)}
    return api.Fleet(
        id=fleet.id,
        name=fleet.name,
        project=fleet.project,
        user=fleet.user_name,
        create_time=to_timestamp(fleet.create_time),
        instances=[_instance(host, release_times.get(host.instance.id)) for host in own],
        spec=redact(spec) if spec else None,
        deleting=fleet.deleting,
        delete_time=to_timestamp(fleet.delete_time),
        nodes=fleet.template.nodes if fleet.is_cloud else None,
        message=fleet.message,
        pending_count=pending_count(fleet, own),
    )


def _instance(host: Host, release_time: datetime | None) -> api.Instance:
    instance, facts = host.instance, host.instance.facts
    return api.Instance(
        id=instance.id,
        name=instance.name,
        status=api.InstanceStatus.Value(f"INSTANCE_STATUS_{status_of(host)}"),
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
        offer=instance.offer,
        release_time=to_timestamp(release_time),
    )


def status_of(host: Host) -> str:
    if host.instance.phase is InstancePhase.DELETING:
        return "TERMINATING"
    if host.instance.phase is not InstancePhase.READY:
        return host.instance.phase.name
    return "UNHEALTHY" if defect(host.instance) else "BUSY" if host.job_count else "IDLE"


def _message(host: Host) -> str:
    instance = host.instance
    # The gateway knows neither name.
    force = f"skerry fleet delete {host.fleet.name} --instance {instance.name} --force"
    problem = instance.problem.replace("skerry fleet delete FLEET --instance NAME --force", force)
    if instance.is_rented and instance.phase in LEAVING:
        return _farewell(instance, problem, force)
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


def _farewell(instance: Instance, problem: str, force: str) -> str:
    if instance.phase is InstancePhase.DELETING and problem:
        state = f"It may still cost money. {problem} If you have deleted it yourself: `{force}`."
    elif instance.phase is InstancePhase.DRAINING:
        state = problem or "It goes when its jobs have ended."
    else:
        state = problem
    return f"{instance.farewell} {state}".strip()


def _capacity(size: Size) -> api.Capacity:
    return api.Capacity(
        cpus=size.cpu_milli / 1000, memory_gb=size.memory_bytes / GB, gpus=size.gpus
    )
