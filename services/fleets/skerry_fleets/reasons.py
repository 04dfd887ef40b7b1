"""Why a request cannot be placed, in words.

No text here names a free amount: a reason that changed with every pass would be written with every
pass.
"""

import difflib
from collections.abc import Sequence

from skerry.fleets.v1.plan_pb2 import Rejection
from skerry.offers.v1.offers_pb2 import Offer
from skerry.offers.v1.offers_pb2 import RejectionReason as Reason
from skerry_fleets.capacity import Slot, Tier
from skerry_fleets.demands import Demand
from skerry_fleets.model import LOCAL, Fleet, Host, InstancePhase
from skerry_fleets.prospects import MOST_DUDS, Prospect
from skerry_fleets.suitability import awaits_engine, defect, describe_needs

FLEETS_NAMED = 4
# What may pass with nobody's doing, from the most hopeful on.
PASSING = (
    Reason.REJECTION_REASON_BUSY,
    Reason.REJECTION_REASON_NO_CAPACITY,
    Reason.REJECTION_REASON_NO_QUOTA,
    Reason.REJECTION_REASON_LAUNCH_FAILED,
    Reason.REJECTION_REASON_OUT_OF_SERVICE,
    Reason.REJECTION_REASON_NO_CATALOG,
)


def rejection(demand: Demand, prospect: Prospect) -> Rejection:
    """Why a fleet that has no room for the demand will rent no machine for it either."""
    reason, message = _cause(demand, prospect)
    return Rejection(fleet=prospect.fleet.name, reason=reason, message=message)


def not_chosen(demand: Demand, fleet: Fleet) -> Rejection:
    if demand.request.fleets:
        message = "The run's `fleets` do not name it."
    else:
        message = "It is the server's own machine, which takes only runs with `fleets: [local]`."
    return Rejection(fleet=fleet.name, reason=Reason.REJECTION_REASON_NOT_CHOSEN, message=message)


def most_hopeful(rejections: Sequence[Rejection]) -> Rejection | None:
    passing = [one for one in rejections if one.reason in PASSING]
    return min(passing, key=lambda one: PASSING.index(one.reason), default=None)


def refusal(demand: Demand, prospects: Sequence[Prospect], fleets: Sequence[Fleet]) -> str:
    """Why no fleet could ever hold the demand, or nothing if one could."""
    if any(one.able or one.offer for one in prospects):
        return ""
    rejections = [rejection(demand, one) for one in prospects if one.hosts or one.fleet.is_cloud]
    if most_hopeful(rejections):
        return ""
    if not rejections or (demand.request.instances and not any(one.hosts for one in prospects)):
        return _no_candidates(demand, fleets)
    whys = " ".join(f"Fleet {one.fleet}: {one.message}" for one in rejections[:FLEETS_NAMED])
    more = " `skerry plan` covers every fleet." if len(rejections) > FLEETS_NAMED else ""
    return (
        f"No fleet could ever hold this run, which needs {describe_needs(demand.request.resources)}"
        f". {whys} Change the run, or add a fleet that fits.{more}"
    )


def why_waiting(
    demand: Demand, prospects: Sequence[Prospect], fleets: Sequence[Fleet], kept_for_others: bool
) -> str:
    rejections = [rejection(demand, one) for one in prospects]
    best = most_hopeful(rejections)
    if best is None:
        return f"Waiting for the fleets to change. {refusal(demand, prospects, fleets)}"
    if best.reason != Reason.REJECTION_REASON_BUSY:
        return f"Waiting for fleet {best.fleet}. {best.message}"
    busy = [
        one for one, why in zip(prospects, rejections, strict=True) if why.reason == best.reason
    ]
    names = " or ".join(one.fleet.name for one in busy[:FLEETS_NAMED])
    resources = demand.request.resources
    each = f" on each of {demand.node_count} hosts in one zone" * (demand.node_count > 1)
    parts = [f"Waiting for room in fleet {names}: it needs {describe_needs(resources)}{each}."]
    if busy[0].fleet.is_cloud:
        parts.append(best.message)
    gpus = (gpu for one in busy for slot in one.able for gpu in slot.build.machine.gpus)
    if resources.HasField("gpu") and any(gpu.problem for gpu in gpus):
        parts.append("Some GPUs take no work; `skerry fleet get` says why.")
    is_taken = any(slot.port_for(demand) in slot.ports for one in busy for slot in one.able)
    if is_taken and each:
        parts.append("A host takes one node at a time.")
    elif is_taken:
        parts.append(
            f"Port {demand.request.port} has one holder on a host. Plain processes share "
            "one only with different `metrics` ports, and with `port: auto`."
        )
    if kept_for_others:
        parts.append("Room is being kept for a run that is ahead of it.")
    return " ".join(parts)


def awaiting(host: Host) -> str:
    instance = host.instance
    offer = instance.offer
    kind = (
        f" ({offer.instance_type} in {offer.backend} {offer.zone or offer.region})" if offer else ""
    )
    return f"Waiting for instance {instance.name}{kind} to start."


def no_money(why: str) -> str:
    return f"Waiting for money. {why}"


def misquoted(offer: Offer) -> str:
    return (
        f"Waiting for an offer that fits: {offer.instance_type} in {offer.backend} was proposed "
        "and does not. See that the fleets and offers services are of one version."
    )


def _cause(demand: Demand, prospect: Prospect) -> tuple[Reason.ValueType, str]:
    fleet, quote = prospect.fleet, prospect.quote
    if prospect.lack_of_nodes:
        return Reason.REJECTION_REASON_NODES, prospect.lack_of_nodes
    if len(prospect.duds) >= MOST_DUDS:
        return Reason.REJECTION_REASON_OUT_OF_SERVICE, (
            f"{_trouble(demand, prospect.duds[0])} No more are rented for this run, since "
            f"{MOST_DUDS} machines that should have held it could not. Once that is put right, "
            "stop the run and apply it again."
        )
    if prospect.may_grow and quote and quote.miss.reason in PASSING:
        return quote.miss.reason, quote.miss.message
    if any(_is_in_service(demand, slot) for slot in prospect.able):
        full = "No instance that could hold the run has room."
        full = "Too few of its instances have room." if demand.node_count > 1 else full
        return Reason.REJECTION_REASON_BUSY, f"{full} {_why_no_more(demand, prospect)}".strip()
    if prospect.able:
        return Reason.REJECTION_REASON_OUT_OF_SERVICE, _trouble(demand, prospect.able[0])
    if quote and quote.total_offers and fleet.min_nodes == fleet.max_nodes and prospect.hosts:
        reason, message = _cause_without_renting(demand, prospect)
        return reason, (
            f"{message} A fleet of a fixed size keeps the machines that it has: give it room with "
            f"`nodes: {fleet.min_nodes}..{fleet.min_nodes + 1}`."
        )
    if quote and quote.total_offers and fleet.max_nodes != 0:
        return Reason.REJECTION_REASON_BUSY, _why_no_more(demand, prospect)
    if quote and quote.miss.reason:
        return quote.miss.reason, quote.miss.message
    return _cause_without_renting(demand, prospect)


def _cause_without_renting(demand: Demand, prospect: Prospect) -> tuple[Reason.ValueType, str]:
    fleet = prospect.fleet
    if fleet.deleting:
        return Reason.REJECTION_REASON_NOT_CHOSEN, "It is being deleted."
    if demand.request.instances and not prospect.hosts:
        return Reason.REJECTION_REASON_NOT_CHOSEN, "The run's `instances` name none of its own."
    if fleet.is_cloud and demand.request.reuse_only:
        if fleet.owed or len(prospect.hosts) < fleet.min_nodes:
            return Reason.REJECTION_REASON_OUT_OF_SERVICE, "It has yet to rent its machines."
        return Reason.REJECTION_REASON_CREATION_POLICY, (
            "It has no instance that could hold the run, and `creation_policy: reuse` rents none."
        )
    if not prospect.hosts:
        why = "Its `nodes` allow no machine." if fleet.is_cloud else "It has no hosts."
        return Reason.REJECTION_REASON_NOT_CHOSEN, why
    nearest = max(prospect.hosts, key=lambda slot: _nearness(demand, slot))
    miss = nearest.fit(demand).obstacle
    return miss.reason if miss else Reason.REJECTION_REASON_BUSY, _trouble(demand, nearest)


def _why_no_more(demand: Demand, prospect: Prospect) -> str:
    fleet = prospect.fleet
    if not fleet.is_cloud:
        return ""
    if demand.request.reuse_only:
        return "With `creation_policy: reuse`, no machine is rented for it."
    if prospect.is_full or (demand.node_count > 1 and prospect.offer):
        limit = "is at" if prospect.is_full else "is too near"
        return (
            f"Fleet {fleet.name} {limit} its maximum of {fleet.max_nodes}; `nodes` can raise that."
        )
    return prospect.quote.miss.message if prospect.quote else ""


def _is_in_service(demand: Demand, slot: Slot) -> bool:
    return slot.tier is not Tier.CLOSED and not awaits_engine(demand.request, slot.host.instance)


def _trouble(demand: Demand, slot: Slot) -> str:
    instance = slot.host.instance
    if miss := slot.fit(demand).obstacle:
        return f"Instance {instance.name} {miss.message}."
    state, why = instance.phase.value, instance.problem
    if instance.phase is InstancePhase.READY or defect(instance):
        ailing = next((gpu.problem for gpu in instance.facts.gpus if gpu.problem), "")
        state, why = "unhealthy", defect(instance) or ailing or instance.facts.docker_problem
    return f"It needs instance {instance.name}, which is {state}. {why}".strip()


def _nearness(demand: Demand, slot: Slot) -> tuple[int, int, int, int]:
    """Reasons are numbered as they are checked, so a host with a higher one has passed more."""
    miss, size = slot.fit(demand).obstacle, slot.build.machine.size
    return miss.reason if miss else 0, size.gpus, size.cpu_milli, size.memory_bytes


def _no_candidates(demand: Demand, fleets: Sequence[Fleet]) -> str:
    request, names = demand.request, [fleet.name for fleet in fleets if not fleet.deleting]
    if not names:
        return f"Project {request.project} has no fleet to run on. Apply a file with `type: fleet`."
    if not request.fleets and not request.instances:
        local = ", or name the server's own machine with `fleets: [local]`" * (LOCAL in names)
        return f"No fleet is left for this run. Apply a fleet{local}."
    key = "instances" if request.instances else "fleets"
    unknown = [name for name in request.fleets[:5] if name not in names]
    close = [near for name in unknown for near in difflib.get_close_matches(name, names, 1)]
    advice = f"Did you mean {close[0]}?" if close else "See `skerry fleet list`."
    return (
        f"No fleet could ever hold this run: its `{key}` match no host in project "
        f"{request.project}, whose fleets are {', '.join(names[:20])}. {advice}"
    )
