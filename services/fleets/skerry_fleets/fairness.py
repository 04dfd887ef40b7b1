"""The order of the line, and how a request that keeps being passed gets its turn."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry_chassis.times import from_timestamp
from skerry_fleets.capacity import Slot, Tier
from skerry_fleets.demands import Demand
from skerry_fleets.gangs import misplaced, roomiest_site
from skerry_fleets.prospects import Prospect
from skerry_fleets.quotes import first_available
from skerry_spec.fitting import Share

# How long later requests may pass one that does not fit yet.
PATIENCE = timedelta(minutes=2)


def in_line(requests: Iterable[AllocationRequest]) -> list[AllocationRequest]:
    return sorted(
        requests, key=lambda one: (-one.priority, one.create_time.ToNanoseconds(), one.id)
    )


def hosts_due(request: AllocationRequest, now: datetime) -> int:
    """On how many hosts room is kept for it: one more each time that its wait doubles, since the
    jobs on any one host may never end."""
    return max(0, (now - from_timestamp(request.create_time)) // PATIENCE).bit_length()


def room_to_keep(
    demand: Demand, prospects: Sequence[Prospect], count: int
) -> list[tuple[Slot, Share]]:
    """The hosts that are nearest to having room, each with the share to keep on it."""
    slots = [slot for prospect in prospects for slot in prospect.able]
    if demand.node_count > 1:
        slots = roomiest_site(prospects, demand.node_count)
    shares = [
        (slot, share)
        for slot in slots
        if slot.tier is Tier.READY and (share := slot.fit(demand).share)
    ]
    return sorted(shares, key=lambda pair: _distance(*pair))[: count + demand.node_count - 1]


def host_to_replace(demand: Demand, prospects: Sequence[Prospect]) -> Slot | None:
    """Where a fleet could rent what is needed but is full of other machines: the one to give up."""
    if demand.node_count > 1:
        return _least_missed(misplaced(prospects, demand.node_count))
    if any(prospect.able for prospect in prospects):
        return None
    spare = [
        slot
        for one in prospects
        if one.is_full and first_available(one.quote) and not one.duds
        # With fewer hosts than its maximum, one is already leaving.
        if one.fleet.min_nodes < len(one.hosts) == one.fleet.max_nodes
        for slot in one.hosts
        if slot.tier is Tier.READY
    ]
    return _least_missed(spare)


def _least_missed(spare: Sequence[Slot]) -> Slot | None:
    return min(spare, key=lambda slot: (not slot.is_empty, slot.host.job_count), default=None)


def _distance(slot: Slot, share: Share) -> tuple[int, int, int, int]:
    lack = share.size - slot.free
    return max(0, lack.gpus), max(0, lack.cpu_milli), max(0, lack.memory_bytes), slot.number
