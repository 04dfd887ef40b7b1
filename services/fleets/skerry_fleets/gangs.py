"""Finding hosts for all of a task's nodes: one each, in one fleet, backend and zone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.money import parse_usd
from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.capacity import Slot, Tier
from skerry_fleets.demands import Demand
from skerry_fleets.model import Fleet
from skerry_fleets.prospects import Prospect
from skerry_fleets.quotes import offer_key
from skerry_spec.fitting import Share


class Site(NamedTuple):
    backend: str = ""
    region: str = ""
    zone: str = ""


@dataclass(frozen=True)
class Lineup:
    """Hosts that have room, and what to rent for the nodes that are left."""

    fleet: Fleet
    seats: Sequence[tuple[Slot, Share]]
    offer: Offer | None = None

    def rank(self, demand: Demand) -> tuple[bool, int, bool, list[tuple[int, ...]]]:
        """The lowest is best."""
        is_shunned = (
            self.offer is not None and offer_key(self.offer) == demand.request.shunned_offer
        )
        lacking = demand.node_count - len(self.seats)
        price = lacking * parse_usd(self.offer.price_usd) if self.offer else -1
        waits = any(slot.tier is not Tier.READY for slot, _ in self.seats)
        return is_shunned, price, waits, [slot.rank(share) for slot, share in self.seats]


def sites_of(prospect: Prospect) -> dict[Site, list[Slot]]:
    sites: dict[Site, list[Slot]] = defaultdict(list)
    for slot in prospect.able:
        offer = slot.host.instance.offer
        sites[Site(offer.backend, offer.region, offer.zone) if offer else Site()].append(slot)
    return sites


def seatings(demand: Demand, prospect: Prospect) -> Iterator[tuple[Site, Lineup]]:
    """For each site that has any room, the best of it."""
    for site, slots in sites_of(prospect).items():
        seats = [(slot, share) for slot in slots if (share := slot.share(demand))]
        seats.sort(key=lambda seat: seat[0].rank(seat[1]))
        if seats:
            yield site, Lineup(prospect.fleet, seats[: demand.node_count])


def confined_to(site: Site, request: AllocationRequest) -> AllocationRequest:
    confined = AllocationRequest()
    confined.CopyFrom(request)
    confined.backends[:], confined.regions[:] = [site.backend], [site.region]
    if site.zone:
        confined.availability_zones[:] = [site.zone]
    return confined


def roomiest_site(prospects: Sequence[Prospect], count: int) -> list[Slot]:
    """Where to keep room: of the sites that are large enough, the one with the fewest jobs."""
    sites = [slots for one in prospects for slots in sites_of(one).values()]
    ready = [[slot for slot in slots if slot.tier is Tier.READY] for slots in sites]
    return min(
        (slots for slots in ready if len(slots) >= count),
        key=lambda slots: sum(sorted(slot.job_count for slot in slots)[:count]),
        default=[],
    )
