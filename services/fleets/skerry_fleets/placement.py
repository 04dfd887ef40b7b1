"""Deciding where requests go, and which machines to rent. Plans are dry runs of this."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.money import parse_usd
from skerry_fleets import fairness, reasons
from skerry_fleets.capacity import Capacity, Slot, Tier
from skerry_fleets.decisions import Decision, Launch, Place, Undecided, Wait
from skerry_fleets.demands import Demand, demand_key
from skerry_fleets.membership import blocks_of, free_names
from skerry_fleets.model import LEAVING, Fleet, Host, Instance, InstancePhase
from skerry_fleets.prospects import Prospect, headroom, prospect_of
from skerry_fleets.quotes import OWN_MACHINES, Question, Quotes, first_available
from skerry_fleets.spreading import Spreading
from skerry_spec.fitting import Share


@dataclass(frozen=True)
class Snapshot:
    now: datetime
    fleets: Sequence[Fleet]  # By name.
    hosts: Sequence[Host]
    waiting: Sequence[AllocationRequest] = ()
    # Machines that came up and were given back while what they were rented for still waits.
    wasted: Sequence[Host] = ()
    # By spread key and instance.
    replica_counts: Mapping[tuple[str, str], int] = field(default_factory=dict)


class Pass:
    """One walk down the line. It changes nothing outside itself.

    It can do without prices: what depends on one that `quotes` lacks is left undecided, and
    `questions` says what to ask before the next pass.
    """

    def __init__(self, snapshot: Snapshot, quotes: Quotes, *, may_launch: bool = True) -> None:
        self.capacity = Capacity(snapshot.hosts)
        self._wasted = Capacity(snapshot.wasted)
        self._spreading = Spreading(self.capacity, snapshot.replica_counts)
        self.quotes = quotes
        self.launches: list[Launch] = []
        self.changed_fleets: list[Fleet] = []
        # Empty machines to give up, so that their fleets can rent what a request needs.
        self.replaced: list[Host] = []
        self._snapshot = snapshot
        self._may_launch = may_launch
        self._demands: dict[bytes, Demand] = {}
        self._stuck: dict[Demand, str | None] = {}
        self._asked: dict[bytes, dict[str, Fleet]] = defaultdict(dict)
        self._keeping: set[str] = set()  # The IDs of fleets in which room is being kept.
        self._served: set[Demand] = set()  # Those for which room is being kept.
        self._fleets: dict[str, list[Fleet]] = defaultdict(list)
        for fleet in snapshot.fleets:
            if fleet.is_cloud or self.capacity.of_fleet(fleet.id):
                self._fleets[fleet.project].append(fleet)
            if fleet.is_cloud and not fleet.deleting:
                self._fill(fleet)
        self._promised = dict(self._promise_machines())

    @property
    def questions(self) -> list[Question]:
        """Every price that this pass used or lacked."""
        return [Question(run, list(fleets.values())) for run, fleets in self._asked.items()]

    def run(self) -> list[Decision]:
        return [self.decide(request) for request in fairness.in_line(self._snapshot.waiting)]

    def decide(self, request: AllocationRequest) -> Decision:
        demand = self.call(request)
        found = self._spreading.apart(request.spread_key, demand) or self.capacity.best_fit(demand)
        if found := found or self._rent(request, demand):
            slot, share = found
            self.capacity.take(slot, share, demand)
            self._spreading.note(request.spread_key, slot)
            if slot.tier is Tier.READY:
                return Place(request, slot.host, share, slot.fit(demand).container)
            return Wait(request, reasons.awaiting(slot.host), demand.shuns_local, slot.host)
        self._keep_room(request, demand)
        reason = self._stuck[demand]
        return Undecided(request) if reason is None else Wait(request, reason, demand.shuns_local)

    def call(self, request: AllocationRequest) -> Demand:
        """Begin a request's turn, in which the room that was promised to it is free to take."""
        if promise := self._promised.pop(request.id, None):
            slot, share = promise
            self.capacity.give_back(slot, share, self.demand_of(request))
            if slot.tier is Tier.SPOKEN_FOR:
                self.capacity.move_to(slot, Tier.ARRIVING)
        return self.demand_of(request)

    def demand_of(self, request: AllocationRequest) -> Demand:
        key = demand_key(request)
        if key not in self._demands:
            self._demands[key] = Demand(request, self._fleets[request.project])
        return self._demands[key]

    def fleets_of(self, project: str) -> list[Fleet]:
        return self._fleets[project]

    def prospects(self, demand: Demand) -> list[Prospect]:
        slots, wasted = self.capacity.of_fleet, self._wasted.of_fleet
        return [
            prospect_of(demand, fleet, slots(fleet.id), wasted(fleet.id), self.quotes)
            for fleet in demand.fleets
        ]

    def _promise_machines(self) -> Iterator[tuple[str, tuple[Slot, Share]]]:
        """A machine goes first to the request that it was rented for, or that would rent again."""
        waiting = {request.id: request for request in self._snapshot.waiting}
        for slot in self.capacity:
            request = waiting.get(slot.host.instance.rented_for or "")
            if request is not None and (share := slot.share(self.demand_of(request))):
                del waiting[request.id]
                self.capacity.take(slot, share, self.demand_of(request))
                if slot.tier is Tier.ARRIVING:
                    self.capacity.move_to(slot, Tier.SPOKEN_FOR)
                yield request.id, (slot, share)

    def _fill(self, fleet: Fleet) -> None:
        """Rent what the fleet lacks of its minimum, and what it is owed of its target."""
        slots = self.capacity.of_fleet(fleet.id)
        staying = sum(slot.host.instance.phase not in LEAVING for slot in slots)
        owed = max(0, min(fleet.owed, fleet.template.nodes.target - staying))
        wanted = min(max(owed, fleet.min_nodes - staying), headroom(fleet, len(slots)))
        message = ""
        if wanted > 0:
            self._asked[OWN_MACHINES][fleet.id] = fleet
            quote = self.quotes.of(OWN_MACHINES, fleet)
            offer = first_available(quote)
            if quote is None or (offer and not self._may_launch):
                return
            if offer is None:
                message = f"It cannot rent the machines that `nodes` asks for. {quote.miss.message}"
            else:
                for number in range(wanted):
                    self._launch(Launch(fleet, offer, self._next_name(fleet), None, number < owed))
                owed = max(0, owed - wanted)
        if (owed, message) != (fleet.owed, fleet.message):
            self.changed_fleets.append(replace(fleet, owed=owed, message=message))

    def _rent(self, request: AllocationRequest, demand: Demand) -> tuple[Slot, Share] | None:
        """Launch the cheapest machine, or else note why the demand is stuck for this pass."""
        if demand in self._stuck:
            return None
        prospects = self.prospects(demand)
        priced = [one for one in prospects if one.depends_on_prices]
        for one in priced:
            self._asked[demand.packed_constraints][one.fleet.id] = one.fleet
        self._stuck[demand] = None
        if any(one.quote is None for one in priced):
            return None
        best = next(iter(cheapest_first(prospects)), None)
        if best is None or best.offer is None:
            kept = any(fleet.id in self._keeping for fleet in demand.fleets)
            fleets = self._fleets[request.project]
            self._stuck[demand] = reasons.why_waiting(demand, prospects, fleets, kept)
        elif self._may_launch:
            launch = Launch(best.fleet, best.offer, self._next_name(best.fleet), request)
            if share := Slot(self._arriving(launch), 0).share(demand):
                del self._stuck[demand]
                return self._launch(launch), share
            self._stuck[demand] = reasons.misquoted(best.offer)
        return None

    def _keep_room(self, request: AllocationRequest, demand: Demand) -> None:
        """Once a request is overdue, those behind it may not take what it is waiting for."""
        if demand in self._served or not (due := fairness.hosts_due(request, self._snapshot.now)):
            return
        self._served.add(demand)
        prospects = self.prospects(demand)
        if any(one.offer for one in prospects):
            return
        for slot, share in fairness.room_to_keep(demand, prospects, due):
            self.capacity.keep(slot, share)
            self._keeping.add(slot.host.fleet.id)
        if spare := fairness.host_to_replace(prospects):
            self.capacity.move_to(spare, Tier.CLOSED)
            self._keeping.add(spare.host.fleet.id)
            if spare.is_empty and self._may_launch and not self._is_shrinking(spare.host.fleet):
                self.replaced.append(spare.host)

    def _is_shrinking(self, fleet: Fleet) -> bool:
        return any(host.fleet.id == fleet.id for host in self.replaced)

    def _next_name(self, fleet: Fleet) -> str:
        taken = {slot.host.instance.name for slot in self.capacity.of_fleet(fleet.id)}
        return next(free_names(fleet, taken))

    def _launch(self, launch: Launch) -> Slot:
        self.launches.append(launch)
        return self.capacity.add(self._arriving(launch))

    def _arriving(self, launch: Launch) -> Host:
        fleet = launch.fleet
        instance = Instance(
            "",
            fleet.id,
            launch.name,
            InstancePhase.REQUESTED,
            self._snapshot.now,
            blocks=blocks_of(fleet.template.blocks),
            runtime=fleet.template.runtime,
            packed_offer=launch.offer.SerializeToString(deterministic=True),
        )
        return Host(fleet, instance)


def cheapest_first(prospects: Sequence[Prospect]) -> list[Prospect]:
    """Those that could rent a machine now. Of two with one price, the first by name wins."""
    priced = [(parse_usd(offer.price_usd), one) for one in prospects if (offer := one.offer)]
    return [one for _, one in sorted(priced, key=lambda pair: pair[0])]
