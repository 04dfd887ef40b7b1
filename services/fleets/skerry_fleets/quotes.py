"""What is asked of the offers service, and its answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from skerry.offers.v1 import internal_pb2 as match
from skerry.offers.v1.offers_pb2 import CatalogStatus, Constraints, Miss, Offer
from skerry.offers.v1.offers_pb2 import RejectionReason as Reason
from skerry_fleets.membership import blocks_of
from skerry_fleets.model import Fleet

OWN_MACHINES = b""  # Stands for a run's packed constraints where a fleet rents for itself.


@dataclass(frozen=True)
class Question:
    """What could these fleets rent for a run?"""

    run: bytes
    fleets: Sequence[Fleet]
    # The IDs of the fleets whose offers are to be listed, and of those of which the cheapest's are.
    listed: frozenset[str] = frozenset()
    competing: frozenset[str] = frozenset()
    limit: int = 1
    outside_limit: int = 0
    project: str = ""  # That the offers outside the fleets are for.


@dataclass
class Quotes:
    # An answer is for a template, so that none outlives a change to its fleet.
    _matches: dict[tuple[bytes, str, bytes], match.FleetMatch] = field(default_factory=dict)
    demands: dict[bytes, match.DemandMatch] = field(default_factory=dict)
    catalogs: Sequence[CatalogStatus] = ()
    failed: bool = False

    def of(self, run: bytes, fleet: Fleet) -> match.FleetMatch | None:
        return self._matches.get((run, fleet.id, fleet.packed_template))

    def record(self, questions: Sequence[Question], reply: match.MatchOffersResponse) -> None:
        self.catalogs = reply.catalogs
        for question, found in zip(questions, reply.demands, strict=True):
            self.demands[question.run] = found
            for fleet, candidate in zip(question.fleets, found.candidates, strict=True):
                self._matches[question.run, fleet.id, fleet.packed_template] = candidate

    def record_failure(self, questions: Iterable[Question]) -> None:
        self.failed = True
        why = "Prices are not to be had, since the offers service does not answer. See its log."
        unknown = match.FleetMatch(
            miss=Miss(reason=Reason.REJECTION_REASON_NO_CATALOG, message=why)
        )
        for question in questions:
            for fleet in question.fleets:
                self._matches.setdefault((question.run, fleet.id, fleet.packed_template), unknown)


def first_available(found: match.FleetMatch | None, shunned: str = "") -> Offer | None:
    """The shunned offer is taken only where there is no other."""
    available = [offer for offer in found.offers[:2] if offer.available] if found else []
    if shunned:
        available.sort(key=lambda offer: offer_key(offer) == shunned)
    return available[0] if available else None


def offer_key(offer: Offer) -> str:
    return f"{offer.backend}/{offer.region}/{offer.zone}/{offer.instance_type}/{offer.spot}"


def match_request(questions: Sequence[Question]) -> match.MatchOffersRequest:
    request = match.MatchOffersRequest()
    positions: dict[str, int] = {}
    for question in questions:
        demand = request.demands.add(
            limit=question.limit, outside_limit=question.outside_limit, project=question.project
        )
        if question.run != OWN_MACHINES:
            demand.run.MergeFromString(question.run)
        for fleet in question.fleets:
            if fleet.id not in positions:
                positions[fleet.id] = len(positions)
                request.fleets.append(_template(fleet))
            demand.candidates.add(
                fleet=positions[fleet.id],
                listed=fleet.id in question.listed,
                competes=fleet.id in question.competing,
            )
    return request


def _template(fleet: Fleet) -> match.FleetTemplate:
    spec = fleet.template
    constraints = Constraints(
        resources=spec.resources,
        backends=spec.backends,
        regions=spec.regions,
        availability_zones=spec.availability_zones,
        instance_types=spec.instance_types,
        spot_policy=spec.spot_policy,
        max_price_usd=spec.max_price_usd,
    )
    return match.FleetTemplate(
        constraints=constraints, blocks=blocks_of(spec.blocks), project=fleet.project
    )
