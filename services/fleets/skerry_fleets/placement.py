"""Deciding where requests go."""

from collections.abc import Sequence
from dataclasses import dataclass

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry_fleets.model import LEAVING, LOCAL, Host, InstancePhase
from skerry_fleets.sizing import share_of
from skerry_fleets.suitability import (
    awaits_engine,
    defect,
    describe_needs,
    is_chosen,
    needs_container,
    obstacle,
)
from skerry_spec.fitting import Room, Share

FLEETS_NAMED = 4


@dataclass(frozen=True)
class Place:
    request: AllocationRequest
    host: Host
    share: Share
    container: bool


@dataclass(frozen=True)
class Wait:
    request: AllocationRequest
    reason: str


def place(waiting: Sequence[AllocationRequest], hosts: Sequence[Host]) -> list[Place | Wait]:
    """Give the oldest requests room first, each on the fullest host that has enough."""
    rooms = {host.instance.id: _room(host) for host in hosts if _takes_work(host)}
    # Room only shrinks during a pass, so what did not fit once need not be tried again.
    reasons: dict[bytes, str] = {}
    decisions: list[Place | Wait] = []
    for request in sorted(waiting, key=lambda one: (one.create_time.ToNanoseconds(), one.id)):
        demand = _demand(request)
        if demand not in reasons and (placed := _place(request, hosts, rooms)):
            decisions.append(placed)
            continue
        if demand not in reasons:
            never = refusal(request, hosts)
            reasons[demand] = (
                f"Waiting for the fleets to change. {never}"
                if never
                else _why_waiting(request, hosts)
            )
        decisions.append(Wait(request, reasons[demand]))
    return decisions


def refusal(request: AllocationRequest, hosts: Sequence[Host]) -> str:
    """Why no fleet could ever hold the request, or nothing if one could."""
    candidates = _candidates(request, hosts)
    if not candidates:
        return _no_candidates(request, hosts)
    by_fleet: dict[str, str] = {}
    for host in sorted(candidates, key=_largeness):
        if not (why := obstacle(request, host)):
            return ""
        by_fleet[host.fleet.name] = f"Instance {host.instance.name} {why}."
    whys = " ".join(by_fleet[name] for name in sorted(by_fleet)[:FLEETS_NAMED])
    return (
        f"No fleet could ever hold this run, which needs {describe_needs(request.resources)}. "
        f"{whys} Change the run, or add a host that fits."
    )


def _place(
    request: AllocationRequest, hosts: Sequence[Host], rooms: dict[str, Room]
) -> Place | None:
    def fullness(host: Host) -> tuple[int, int, int, str]:
        free = rooms[host.instance.id].size
        # By total GPUs first, so that a job with no need of them keeps off those hosts.
        return min(1, host.instance.size.gpus), free.gpus, free.cpu_milli, host.instance.id

    open_hosts = [host for host in _candidates(request, hosts) if host.instance.id in rooms]
    for host in sorted(open_hosts, key=fullness):
        room = rooms[host.instance.id]
        share = share_of(request.resources, host.instance, room)
        if share and not obstacle(request, host) and not awaits_engine(request, host.instance):
            free_gpus = [gpu for gpu in room.gpus if gpu.id not in share.held_gpus]
            rooms[host.instance.id] = Room(room.size - share.size, free_gpus)
            return Place(request, host, share, needs_container(request, host.instance))
    return None


def _candidates(request: AllocationRequest, hosts: Sequence[Host]) -> list[Host]:
    own = _of_project(request, hosts)
    if request.fleets or request.instances:
        return [host for host in own if is_chosen(request, host)]
    return (
        [host for host in own if host.fleet.name != LOCAL] if shuns_local(request, hosts) else own
    )


def shuns_local(request: AllocationRequest, hosts: Sequence[Host]) -> bool:
    """Unless a run names the local fleet, that takes it only in a project with no other."""
    fleets = (host.fleet for host in hosts)
    return request.shuns_local or any(
        one.project == request.project and one.name != LOCAL for one in fleets
    )


def _of_project(request: AllocationRequest, hosts: Sequence[Host]) -> list[Host]:
    return [
        host
        for host in hosts
        if host.fleet.project == request.project and host.instance.phase not in LEAVING
    ]


def _takes_work(host: Host) -> bool:
    return host.instance.phase is InstancePhase.READY and not defect(host.instance)


def _room(host: Host) -> Room:
    gpus = [gpu for gpu in host.instance.facts.gpus if gpu.id not in host.held_gpus]
    return Room(host.instance.size - host.held, gpus)


def _demand(request: AllocationRequest) -> bytes:
    demand = AllocationRequest()
    demand.CopyFrom(request)
    for identity in ("id", "user", "run_id", "run_name", "create_time"):
        demand.ClearField(identity)
    return demand.SerializeToString(deterministic=True)


def _largeness(host: Host) -> tuple[int, int, int]:
    size = host.instance.size
    return size.gpus, size.cpu_milli, size.memory_bytes


def _no_candidates(request: AllocationRequest, hosts: Sequence[Host]) -> str:
    names = sorted({host.fleet.name for host in _of_project(request, hosts)})
    if not names:
        return f"Project {request.project} has no fleet to run on. Apply a file with `type: fleet`."
    if not request.fleets and not request.instances:
        return (
            "No fleet is left for this run. Apply a fleet, or name the server's own machine "
            "with `fleets: [local]`."
        )
    key = "instances" if request.instances else "fleets"
    return (
        f"No fleet could ever hold this run: its `{key}` match no host in project "
        f"{request.project}, whose fleets are {', '.join(names[:20])}. See `skerry fleet list`."
    )


def _why_waiting(request: AllocationRequest, hosts: Sequence[Host]) -> str:
    # No free amounts here: a reason that changed with every pass would be written with every pass.
    able = [host for host in _candidates(request, hosts) if not obstacle(request, host)]
    if working := [
        host for host in able if _takes_work(host) and not awaits_engine(request, host.instance)
    ]:
        names = sorted({host.fleet.name for host in working})[:FLEETS_NAMED]
        needs = describe_needs(request.resources)
        reason = f"Waiting for room in fleet {' or '.join(names)}: it needs {needs}."
        ailing = any(gpu.problem for host in working for gpu in host.instance.facts.gpus)
        ailing_matters = ailing and request.resources.HasField("gpu")
        return reason + (
            " Some GPUs take no work; `skerry fleet get` says why." if ailing_matters else ""
        )
    instance = able[0].instance
    state, why = instance.phase.value, instance.problem
    if instance.phase is InstancePhase.READY:
        state, why = "unhealthy", defect(instance) or instance.facts.docker_problem
    return f"Waiting for instance {instance.name}, which is {state}. {why}".strip()
