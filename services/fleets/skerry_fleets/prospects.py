"""What one fleet has to offer one demand: hosts that could hold it, and machines to rent."""

from collections.abc import Sequence
from dataclasses import dataclass

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.offers.v1.internal_pb2 import FleetMatch
from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.capacity import Slot, Tier
from skerry_fleets.demands import Demand
from skerry_fleets.model import LEAVING, Fleet, Host
from skerry_fleets.quotes import Quotes, first_available
from skerry_fleets.sizing import build_of
from skerry_fleets.suitability import defect, is_picked
from skerry_spec.fitting import machine_of, misfit

# One machine that is not as its offer promised may be bad luck. More are a bill with no end.
MOST_DUDS = 2


@dataclass(frozen=True)
class Prospect:
    fleet: Fleet
    # Its hosts that are not leaving and that the demand's `instances` allow.
    hosts: Sequence[Slot]
    # Those that could hold the demand once they are empty and well.
    able: Sequence[Slot]
    # Those that should have held it, by their offers, and cannot or could not.
    duds: Sequence[Slot]
    is_full: bool
    # Whether the fleet and the demand both allow renting.
    rents: bool
    quote: FleetMatch | None
    shunned_offer: str = ""
    # Why it could never hold all of the demand's nodes.
    lack_of_nodes: str = ""

    @property
    def may_grow(self) -> bool:
        return self.rents and not self.is_full and len(self.duds) < MOST_DUDS

    @property
    def offer(self) -> Offer | None:
        """The machine that it would rent now."""
        return first_available(self.quote, self.shunned_offer) if self.may_grow else None

    @property
    def depends_on_prices(self) -> bool:
        return self.may_grow or (self.rents and not self.able)


def prospect_of(
    demand: Demand, fleet: Fleet, slots: Sequence[Slot], wasted: Sequence[Slot], quotes: Quotes
) -> Prospect:
    hosts = [slot for slot in slots if _is_candidate(demand, slot.host)]
    rents = demand.may_rent and fleet.is_cloud and not fleet.deleting
    able = [slot for slot in hosts if slot.fit(demand).obstacle is None]
    if demand.node_count > 1 and (lack := _lack_of_nodes(demand.node_count, fleet, able, rents)):
        return Prospect(fleet, hosts, (), (), False, False, None, lack_of_nodes=lack)
    return Prospect(
        fleet,
        hosts,
        able,
        duds=[slot for slot in (*hosts, *wasted) if rents and _is_dud(demand, slot)],
        is_full=not headroom(fleet, len(slots)),
        shunned_offer=demand.request.shunned_offer,
        rents=rents,
        quote=quotes.of(demand.packed_constraints, fleet) if rents else None,
    )


def surely_fits(request: AllocationRequest, fleets: Sequence[Fleet], hosts: Sequence[Host]) -> bool:
    """Whether `prospect_of` would find an able host. This stops at the first, and may miss one.

    It counts fleets with no instance too, which can only make a request shun the local fleet.
    """
    demand = Demand(request, [fleet for fleet in fleets if fleet.project == request.project])
    allowed = {fleet.id for fleet in demand.fleets}
    return demand.node_count == 1 and any(
        demand.fit(host, build_of(host.instance)).obstacle is None
        for host in hosts
        if host.fleet.id in allowed and _is_candidate(demand, host)
    )


def _is_candidate(demand: Demand, host: Host) -> bool:
    return host.instance.phase not in LEAVING and is_picked(demand.request, host)


def _lack_of_nodes(count: int, fleet: Fleet, able: Sequence[Slot], rents: bool) -> str:
    if not fleet.is_cluster:
        return "It lacks `placement: cluster`, which a task of several nodes needs."
    if rents and headroom(fleet, 0) < count:
        return f"Its `nodes` allow {fleet.max_nodes} of the {count} hosts that the task needs."
    if not rents and 0 < len(able) < count:
        return f"It has {len(able)} of the {count} hosts that the task needs, one for each node."
    return ""


def headroom(fleet: Fleet, instance_count: int) -> int:
    """How many more it may rent. A machine that is leaving still costs, so it counts."""
    most = fleet.max_nodes
    return 2**31 if most is None else max(0, most - instance_count)


def _is_dud(demand: Demand, slot: Slot) -> bool:
    instance = slot.host.instance
    if instance.phase in LEAVING:
        is_ailing = bool(defect(instance))
    else:
        is_ailing = slot.tier is Tier.CLOSED and slot.is_empty
    is_useless = is_ailing or slot.fit(demand).share is None
    if not is_useless or slot.tier in (Tier.ARRIVING, Tier.SPOKEN_FOR) or instance.offer is None:
        return False
    return not misfit(demand.constraints, machine_of(instance.offer), instance.blocks)
