"""A run's plan: a pass of placement up to its turn, and all that it would find there."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from skerry.common.v1.policies_pb2 import SPOT_POLICY_AUTO, SPOT_POLICY_SPOT
from skerry.fleets.v1 import plan_pb2
from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.fleets.v1.plan_pb2 import Alternative, Plan, Rejection
from skerry.fleets.v1.spec_pb2 import BLOCK_MODE_SHARED, PLACEMENT_CLUSTER, FleetNodes, FleetSpec
from skerry.money import format_usd
from skerry.offers.v1 import offers_pb2 as offers
from skerry.offers.v1.offers_pb2 import Constraints, Offer
from skerry_chassis.charging import WHOLE_PPB
from skerry_chassis.ids import is_name
from skerry_fleets import fairness, reasons
from skerry_fleets.capacity import Slot
from skerry_fleets.decisions import Place, Wait
from skerry_fleets.listings import MOST_OFFERS, describe, instance_offer, new_offers
from skerry_fleets.model import LOCAL
from skerry_fleets.placement import Pass, Snapshot, cheapest_first
from skerry_fleets.prospects import Prospect
from skerry_fleets.quotes import Question, Quotes
from skerry_fleets.usage import share_ppb
from skerry_spec.fitting import machine_of, unrentable
from skerry_spec.printing import to_yaml

MOST_OUTSIDE = 5


Quote = Callable[[Sequence[Question], Quotes], Awaitable[None]]


async def plan_run(snapshot: Snapshot, request: AllocationRequest, quote: Quote) -> Plan:
    """One call to `quote` is enough, unless those ahead in line change which fleet is best."""
    quotes = Quotes()
    if request.node_count > 1:  # It may need prices in the zones where it has some of its hosts.
        rehearsal = Pass(snapshot, quotes)
        rehearsal.decide(request)
        await quote(rehearsal.questions, quotes)
    turn = Turn(snapshot, quotes, request)
    for ask in (Turn.questions, Turn.follow_up):
        if questions := ask(turn):
            await quote(questions, quotes)
            turn = Turn(snapshot, quotes, request)
    return turn.plan()


class Turn:
    """The moment in a pass at which a request is next. It need not be one that waits."""

    def __init__(self, snapshot: Snapshot, quotes: Quotes, request: AllocationRequest) -> None:
        self._request = next((one for one in snapshot.waiting if one.id == request.id), request)
        others = [one for one in snapshot.waiting if one.id != request.id]
        line = fairness.in_line([*others, self._request])
        self._names = {fleet.name for fleet in snapshot.fleets}
        self._pass = Pass(replace(snapshot, waiting=line), quotes)
        for ahead in line[: line.index(self._request)]:
            if not ahead.gang_id or ahead.gang_id != request.gang_id:
                self._pass.decide(ahead)
        self._demand = self._pass.call(self._request)
        self._prospects = self._pass.prospects(self._demand)
        self._with_room = {one.fleet.id: self._ranked(one.able) for one in self._prospects}
        self._takers = self._rank_fleets()
        taking = {one.fleet.id for one in self._takers}
        self._rejections = [
            reasons.rejection(self._demand, one)
            for one in self._prospects
            if one.fleet.id not in taking
        ]

    def questions(self) -> list[Question]:
        """What the plan needs to know of prices. Nothing, if hosts of one's own are enough."""
        renting = [one for one in self._prospects if one.rents]
        if not renting and any(one.able for one in self._prospects):
            return self._pass.questions
        own = Question(
            self._demand.packed_constraints,
            [one.fleet for one in renting],
            project=self._demand.request.project,
            listed=frozenset(one.fleet.id for one in self._takers[:1]),
            competing=frozenset(
                one.fleet.id for one in renting if one.may_grow and not self._takers
            ),
            limit=MOST_OFFERS,
            outside_limit=MOST_OUTSIDE,
        )
        return [*self._pass.questions, own]

    def follow_up(self) -> list[Question]:
        """Asks for the chosen fleet's offers, if it was not foreseen that it would be chosen."""
        chosen = self._chosen()
        if chosen is None or chosen.quote is None:
            return []
        if len(chosen.quote.offers) >= min(chosen.quote.total_offers, MOST_OFFERS):
            return []
        listed = frozenset([chosen.fleet.id])
        return [
            Question(self._demand.packed_constraints, [chosen.fleet], listed, limit=MOST_OFFERS)
        ]

    def plan(self) -> Plan:
        """This takes the turn, so it can be called only once."""
        plan = Plan(rejections=self._all_rejections(), catalogs=self._pass.quotes.catalogs)
        chosen = self._chosen()
        if chosen is None:
            self._refuse(plan)
            return plan
        plan.fleet = chosen.fleet.name
        listing = list(self._offers(chosen))
        plan.offers.extend(sorted(listing, key=lambda offer: not offer.available)[:MOST_OFFERS])
        plan.total_offers = len(chosen.able) + (chosen.quote.total_offers if chosen.quote else 0)
        plan.alternatives.extend(
            Alternative(fleet=one.fleet.name, offer=next(self._offers(one)))
            for one in self._takers[1:]
        )
        self._foretell(plan)
        return plan

    def _ranked(self, slots: Sequence[Slot]) -> list[tuple[tuple[int, ...], Slot]]:
        """Those that have room, best first."""
        shares = ((slot, slot.share(self._demand)) for slot in slots)
        ranked = sorted((slot.rank(share), slot) for slot, share in shares if share)
        return ranked if len(ranked) >= self._demand.node_count else []

    def _rank_fleets(self) -> list[Prospect]:
        """Those that could take the request now, best first."""
        room = self._with_room
        having = [one for one in self._prospects if room[one.fleet.id]]
        having.sort(key=lambda one: room[one.fleet.id][0][0])
        return [
            *having,
            *cheapest_first([one for one in self._prospects if not room[one.fleet.id]]),
        ]

    def _chosen(self) -> Prospect | None:
        if self._takers:
            return self._takers[0]
        best = reasons.most_hopeful(self._rejections)
        return next((one for one in self._prospects if best and one.fleet.name == best.fleet), None)

    def _offers(self, prospect: Prospect) -> Iterator[Offer]:
        with_room = self._with_room[prospect.fleet.id]
        yield from (instance_offer(slot, has_room=True) for _, slot in with_room[:MOST_OFFERS])
        if prospect.offer:
            yield from new_offers(prospect.quote, may_grow=True)
        without = [slot for slot in prospect.able if not slot.share(self._demand)]
        yield from (instance_offer(slot, has_room=False) for slot in without[:MOST_OFFERS])
        if not prospect.offer:
            yield from new_offers(prospect.quote, may_grow=False)

    def _foretell(self, plan: Plan) -> None:
        """The outcome is placement's own decision, not a second opinion."""
        launched, seated = len(self._pass.launches), len(self._pass.seats)
        decision = self._pass.decide(self._request)
        if seats := [(slot.host.instance, share.size) for slot, share in self._pass.seats[seated:]]:
            hourly = sum(host.rate_nanos * share_ppb(size, host.size) for host, size in seats)
            plan.hourly_usd = format_usd(hourly // WHOLE_PPB)
        if isinstance(decision, Place):
            plan.outcome = plan_pb2.PLAN_OUTCOME_REUSE
            plan.fleet, count = decision.host.fleet.name, self._demand.node_count
            where = f"{count} instances" if count > 1 else f"instance {decision.host.instance.name}"
            plan.message = f"It can start now on {where}."
        elif len(self._pass.launches) > launched:
            count, last = len(self._pass.launches) - launched, self._pass.launches[-1]
            plan.outcome, plan.launch_count = plan_pb2.PLAN_OUTCOME_LAUNCH, count
            plan.fleet, many = last.fleet.name, f"{count} machines, each " * (count > 1)
            plan.message = f"Fleet {plan.fleet} would rent {many}{describe(last.offer)}."
        elif isinstance(decision, Wait):
            is_coming = decision.awaited is not None
            plan.outcome = plan_pb2.PLAN_OUTCOME_REUSE if is_coming else plan_pb2.PLAN_OUTCOME_WAIT
            plan.message = decision.reason
        else:
            plan.outcome, plan.message = plan_pb2.PLAN_OUTCOME_WAIT, "Waiting for prices."

    def _all_rejections(self) -> list[Rejection]:
        project = self._request.project
        fleets = self._pass.fleets_of(project)
        if not fleets:
            message = reasons.refusal(self._demand, [], [])
            return [Rejection(reason=offers.REJECTION_REASON_NO_FLEET, message=message)]
        shunned = [
            reasons.not_chosen(self._demand, one) for one in fleets if not self._demand.allows(one)
        ]
        return sorted([*self._rejections, *shunned], key=lambda one: one.fleet)

    def _refuse(self, plan: Plan) -> None:
        fleets = self._pass.fleets_of(self._request.project)
        plan.outcome = plan_pb2.PLAN_OUTCOME_REFUSE
        plan.message = reasons.refusal(self._demand, self._prospects, fleets)
        found = self._pass.quotes.demands.get(self._demand.packed_constraints)
        if found is None:
            return
        plan.outside_offers.extend(found.outside)
        launching = {catalog.backend for catalog in plan.catalogs if catalog.launches}
        if any(offer.backend in launching for offer in found.outside):
            plan.suggested_fleet = self._suggested_fleet(found.outside[0])
        elif found.outside:
            plan.message += " The backends that have such machines only list prices."
        elif plan.catalogs and found.outside_miss.message not in plan.message:
            plan.message += f" Outside the fleets: {found.outside_miss.message}"

    def _suggested_fleet(self, offer: Offer) -> str:
        """It leaves the choice of machine to the run, and never takes another fleet's name."""
        request = self._request
        prefix = f"{request.project}/"
        named = [name.removeprefix(prefix) for name in request.fleets]
        names = named or ["cloud", *(f"cloud-{n}" for n in range(2, len(self._names) + 2))]
        free = [name for name in names if is_name(name) and name not in {*self._names, LOCAL}]
        if not free or not self._demand.may_rent:
            return ""
        spec = FleetSpec(name=free[0], nodes=FleetNodes(min=0, max=self._demand.node_count))
        if self._demand.node_count > 1:
            spec.placement = PLACEMENT_CLUSTER
        if request.spot_policy in (SPOT_POLICY_SPOT, SPOT_POLICY_AUTO):
            spec.spot_policy = request.spot_policy
        open_fleet = Constraints(spot_policy=spec.spot_policy)
        if unrentable(self._demand.constraints, open_fleet, 1, machine_of(offer)):
            spec.blocks.mode = BLOCK_MODE_SHARED
        return to_yaml(spec)
