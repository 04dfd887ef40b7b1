"""Deciding where requests go, and which machines to rent. Plans are dry runs of this."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.money import parse_usd
from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets import fairness, gangs, reasons
from skerry_fleets.capacity import Capacity, Slot, Tier
from skerry_fleets.decisions import Decision, Launch, Place, Undecided, Wait
from skerry_fleets.demands import Demand, demand_key
from skerry_fleets.membership import blocks_of, free_names
from skerry_fleets.model import LEAVING, Fleet, Host, Instance, InstancePhase
from skerry_fleets.prospects import Prospect, headroom, prospect_of
from skerry_fleets.purse import Outlay, Purse
from skerry_fleets.quotes import Question, Quotes, first_available, offer_key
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
    purse: Purse = field(default_factory=Purse)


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
        self.seats: list[tuple[Slot, Share]] = []
        self.changed_fleets: list[Fleet] = []
        # Empty machines to give up, so that their fleets can rent what a request needs.
        self.replaced: list[Host] = []
        self._snapshot = snapshot
        self._outlay = Outlay(snapshot.purse, snapshot.now)
        self._unaffordable: set[Demand] = set()
        self._may_launch = may_launch
        self._demands: dict[bytes, Demand] = {}
        self._stuck: dict[Demand, str | None] = {}
        self._asked: dict[bytes, dict[str, Fleet]] = defaultdict(dict)
        self._shunning: set[bytes] = set()  # The constraints that need a second offer too.
        self._gangs: dict[str, list[AllocationRequest]] = defaultdict(list)
        self._decided: dict[str, Decision] = {}
        for request in snapshot.waiting:
            if request.gang_id:
                self._gangs[request.gang_id].append(request)
        self._keeping: set[str] = set()  # The IDs of fleets in which room is being kept.
        self._served: set[Demand] = set()  # Those for which room is being kept.
        self._fleets: dict[str, list[Fleet]] = defaultdict(list)
        # These are filled last, or their own machines would take the places that a gang needs.
        self._yielding: dict[str, Fleet] = {}
        with_gangs = {members[0].project for members in self._gangs.values()}
        for fleet in snapshot.fleets:
            if fleet.is_cloud or self.capacity.of_fleet(fleet.id):
                self._fleets[fleet.project].append(fleet)
            if fleet.is_cloud and not fleet.deleting:
                if fleet.is_cluster and fleet.project in with_gangs:
                    self._yielding[fleet.id] = fleet
                else:
                    self._fill(fleet)
        self._promised = dict(self._promise_machines())

    @property
    def questions(self) -> list[Question]:
        """Every price that this pass used or lacked."""
        return [
            Question(run, list(fleets.values()), frozenset(fleets), limit=2)
            if run in self._shunning
            else Question(run, list(fleets.values()))
            for run, fleets in self._asked.items()
        ]

    @property
    def leaves_waiting(self) -> bool:
        return len(self.seats) < len(self._snapshot.waiting)

    def run(self) -> list[Decision]:
        decisions = [self.decide(request) for request in fairness.in_line(self._snapshot.waiting)]
        for fleet in self._yielding.values():
            if not self._is_shrinking(fleet):
                self._fill(fleet)
        return decisions

    def decide(self, request: AllocationRequest) -> Decision:
        if spent := self._outlay.obstacle(request.project, request.user):
            shuns_local = self.call(request).shuns_local
            return Wait(request, reasons.no_money(spent), shuns_local, is_for_money=True)
        if request.node_count > 1:
            if request.id not in self._decided:
                self._decided |= {one.request.id: one for one in self._decide_gang(request)}
            return self._decided.get(request.id) or Undecided(request)
        demand = self.call(request)
        found = self._spreading.apart(request.spread_key, demand) or self.capacity.best_fit(demand)
        if found := found or self._rent(request, demand):
            self._spreading.note(request.spread_key, found[0])
            return self._seat(request, demand, found, found[0])
        self._keep_room(request, demand)
        return self._unplaced(request, demand)

    def _decide_gang(self, first: AllocationRequest) -> list[Decision]:
        """All are placed, or none. One whose requests are not all here yet waits unsaid."""
        members = self._gangs[first.gang_id] if first.gang_id else [first] * first.node_count
        if len(members) != first.node_count:
            return []
        demand, *_ = [self.call(request) for request in members]
        if seats := self._line_up(members, demand):
            last = max((slot for slot, _ in seats), key=lambda slot: slot.tier)
            pairs = zip(members, seats, strict=True)
            return [self._seat(request, demand, seat, last) for request, seat in pairs]
        self._keep_room(first, demand)
        return [self._unplaced(request, demand) for request in members]

    def _seat(
        self, request: AllocationRequest, demand: Demand, seat: tuple[Slot, Share], last: Slot
    ) -> Decision:
        """It is booked if `last`, the latest of the hosts that it needs, is ready."""
        slot, share = seat
        self.seats.append(seat)
        self.capacity.take(slot, share, demand)
        if last.tier is Tier.READY:
            return Place(request, slot.host, share, slot.fit(demand).container)
        return Wait(request, reasons.awaiting(last.host), demand.shuns_local, last.host)

    def _unplaced(self, request: AllocationRequest, demand: Demand) -> Decision:
        reason = self._stuck[demand]
        if reason is None:
            return Undecided(request)
        return Wait(request, reason, demand.shuns_local, is_for_money=demand in self._unaffordable)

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
        clouds = (fleet.id for fleet in self._snapshot.fleets if fleet.is_cloud)
        for slot in chain.from_iterable(map(self.capacity.of_fleet, clouds)):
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
        spent = self._outlay.obstacle(fleet.project)
        message = spent if wanted > 0 else ""
        if wanted > 0 and not spent:
            own = gangs.own_constraints(fleet, [slot.host for slot in slots])
            self._asked[own][fleet.id] = fleet
            quote = self.quotes.of(own, fleet)
            offer = first_available(quote)
            if quote is None or (offer and not self._may_launch):
                return
            if offer is None:
                message = f"It cannot rent the machines that `nodes` asks for. {quote.miss.message}"
            elif not (message := self._outlay.shortfall(fleet.project, offer, wanted)):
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
        self._stuck[demand] = None
        if not self._ask(demand, prospects):
            return None
        best = next(iter(cheapest_first(prospects)), None)
        if best is None or best.offer is None:
            self._stuck[demand] = self._why_waiting(demand, prospects)
            return None
        if not self._can_pay(demand, best.offer, 1):
            return None
        return self._launch_for(request, demand, best.fleet, best.offer)

    def _can_pay(self, demand: Demand, offer: Offer, count: int) -> bool:
        if shortfall := self._outlay.shortfall(demand.request.project, offer, count):
            self._stuck[demand] = reasons.no_money(shortfall)
            self._unaffordable.add(demand)
        return not shortfall

    def _line_up(
        self, members: Sequence[AllocationRequest], demand: Demand
    ) -> list[tuple[Slot, Share]]:
        """A seat for each, with all that is lacking launched, or else none."""
        prospects = self.prospects(demand)
        partial = [(one, *found) for one in prospects for found in gangs.seatings(demand, one)]
        lineups = [lineup for _, _, lineup in partial if len(lineup.seats) == len(members)]
        if not lineups:
            self._stuck[demand] = None
            fresh = [(one, None, gangs.Lineup(one.fleet, ())) for one in prospects]
            completed = [self._completed(demand, *start) for start in (*partial, *fresh)]
            if not self._ask(demand, prospects) or not all(is_priced for is_priced, _ in completed):
                return []
            if not (lineups := [lineup for _, lineup in completed if lineup]):
                self._stuck[demand] = self._why_waiting(demand, prospects)
                return []
        best = min(lineups, key=lambda lineup: lineup.rank(demand))
        seats = list(best.seats)
        if best.offer and not self._can_pay(demand, best.offer, len(members) - len(seats)):
            return []
        for request in members[len(seats) :]:
            if not (
                seat := best.offer and self._launch_for(request, demand, best.fleet, best.offer)
            ):
                return []
            seats.append(seat)
        return seats

    def _completed(
        self, demand: Demand, prospect: Prospect, site: gangs.Site | None, lineup: gangs.Lineup
    ) -> tuple[bool, gangs.Lineup | None]:
        """Whether its price is known, and the lineup with what would be rented to fill it."""
        fleet = prospect.fleet
        room = headroom(fleet, len(self.capacity.of_fleet(fleet.id)))
        if not prospect.may_grow or room < demand.node_count - len(lineup.seats):
            return True, None
        if site is not None:
            demand = self.demand_of(gangs.confined_to(site, demand.request))
            prospect = replace(prospect, quote=self.quotes.of(demand.packed_constraints, fleet))
        offer = prospect.offer
        return self._ask(demand, [prospect]), replace(lineup, offer=offer) if offer else None

    def _ask(self, demand: Demand, prospects: Sequence[Prospect]) -> bool:
        """Note the prices that matter, and return whether they are all at hand."""
        priced = [one for one in prospects if one.depends_on_prices]
        for one in priced:
            self._asked[demand.packed_constraints][one.fleet.id] = one.fleet
        if demand.request.shunned_offer:
            self._shunning.add(demand.packed_constraints)
        return all(one.quote is not None for one in priced)

    def _why_waiting(self, demand: Demand, prospects: Sequence[Prospect]) -> str:
        kept = any(fleet.id in self._keeping for fleet in demand.fleets)
        return reasons.why_waiting(demand, prospects, self._fleets[demand.request.project], kept)

    def _launch_for(
        self, request: AllocationRequest, demand: Demand, fleet: Fleet, offer: Offer
    ) -> tuple[Slot, Share] | None:
        if self._may_launch:
            launch = Launch(fleet, offer, self._next_name(fleet), request)
            if share := Slot(self._arriving(launch), 0).share(demand):
                self._stuck.pop(demand, None)
                return self._launch(launch), share
            self._stuck[demand] = reasons.misquoted(offer)
        return None

    def _keep_room(self, request: AllocationRequest, demand: Demand) -> None:
        """Once a request is overdue, those behind it may not take what it is waiting for."""
        if demand in self._served or demand in self._unaffordable:
            return
        if not (due := fairness.hosts_due(request, self._snapshot.now)):
            return
        self._served.add(demand)
        prospects = self.prospects(demand)
        if demand.node_count == 1 and any(one.offer for one in prospects):
            return
        for slot, share in fairness.room_to_keep(demand, prospects, due):
            self.capacity.keep(slot, share)
            slot.ports |= {slot.port_for(demand)} - {0}
            self._keeping.add(slot.host.fleet.id)
        if spare := fairness.host_to_replace(demand, prospects):
            self.capacity.move_to(spare, Tier.CLOSED)
            self._keeping.add(spare.host.fleet.id)
            self._yielding.pop(spare.host.fleet.id, None)
            if spare.is_empty and self._may_launch and not self._is_shrinking(spare.host.fleet):
                self.replaced.append(spare.host)

    def _is_shrinking(self, fleet: Fleet) -> bool:
        is_leaving = (
            slot.host.instance.phase in LEAVING for slot in self.capacity.of_fleet(fleet.id)
        )
        return any(host.fleet.id == fleet.id for host in self.replaced) or any(is_leaving)

    def _next_name(self, fleet: Fleet) -> str:
        taken = {slot.host.instance.name for slot in self.capacity.of_fleet(fleet.id)}
        return next(free_names(fleet, taken))

    def _launch(self, launch: Launch) -> Slot:
        self.launches.append(launch)
        self._outlay.add(launch.fleet.project, launch.offer)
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
            rate_nanos=parse_usd(launch.offer.price_usd),
            packed_offer=launch.offer.SerializeToString(deterministic=True),
        )
        return Host(fleet, instance)


def cheapest_first(prospects: Sequence[Prospect]) -> list[Prospect]:
    """Those that could rent a machine now. Of two with one price, the first by name wins."""
    priced = [
        ((offer_key(offer) == one.shunned_offer, parse_usd(offer.price_usd)), one)
        for one in prospects
        if (offer := one.offer)
    ]
    return [one for _, one in sorted(priced, key=lambda pair: pair[0])]
