"""Finding hosts for all of a task's nodes: one each, in one fleet, backend and zone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.money import parse_usd
from skerry.offers.v1.offers_pb2 import Constraints, Offer
from skerry_chassis.clouds import picks_zone
from skerry_fleets.capacity import Slot, Tier
from skerry_fleets.demands import Demand
from skerry_fleets.model import Allocation, Fleet, Host, Instance
from skerry_fleets.prospects import Prospect, headroom
from skerry_fleets.quotes import OWN_MACHINES, first_available, offer_key
from skerry_fleets.scale_down import staying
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
        sites[_site_of(slot.host)].append(slot)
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
    _confine(confined, site)
    return confined


def own_constraints(fleet: Fleet, hosts: Sequence[Host]) -> bytes:
    """What to ask for when a fleet rents for itself. A cluster grows where most of it is."""
    sites = Counter(_site_of(host) for host in staying(hosts)) if fleet.is_cluster else None
    if not sites:
        return OWN_MACHINES
    site = max(sorted(sites), key=sites.__getitem__)
    wanted = Constraints(resources=fleet.template.resources, spot_policy=fleet.template.spot_policy)
    _confine(wanted, site)
    return wanted.SerializeToString(deterministic=True)


def misplaced(prospects: Sequence[Prospect], count: int) -> list[Slot]:
    """Where no site has enough hosts: those that keep a fleet from renting what one lacks."""
    largest = [max(sites_of(one).values(), key=len, default=[]) for one in prospects]
    if any(len(slots) >= count for slots in largest):
        return []
    return [
        slot
        for one, kept in zip(prospects, largest, strict=True)
        if one.rents and not one.duds and (kept or first_available(one.quote))
        if headroom(one.fleet, len(one.hosts)) < count - len(kept)
        for slot in one.hosts
        if slot.tier is Tier.READY and slot not in kept
    ]


def stranded(refused: Instance, hosts: Sequence[Host], waiting: Sequence[Allocation]) -> list[Host]:
    """What holds a cluster to a zone that is full, if all of it was rented for the same task."""
    gang_of = {one.id: AllocationRequest.FromString(one.packed_request).gang_id for one in waiting}
    if (offer := refused.offer) is None or not (gang := gang_of.get(refused.rented_for or "")):
        return []
    site = Site(offer.backend, offer.region)
    others = [h for h in staying(hosts) if h.instance.id != refused.id and _site_of(h) == site]
    is_unused = all(
        gang_of.get(h.instance.rented_for or "") == gang and not h.job_count for h in others
    )
    return others if is_unused else []


def _site_of(host: Host) -> Site:
    offer = host.instance.offer
    if offer is None:
        return Site()
    # Such a backend sees to the zone itself, which is not known while a machine is on its way.
    return Site(offer.backend, offer.region, "" if picks_zone(offer.backend_type) else offer.zone)


def _confine(wanted: AllocationRequest | Constraints, site: Site) -> None:
    wanted.backends[:], wanted.regions[:] = [site.backend], [site.region]
    if site.zone:
        wanted.availability_zones[:] = [site.zone]


def roomiest_site(prospects: Sequence[Prospect], count: int) -> list[Slot]:
    """Where to keep room: of the sites that are large enough, the one with the fewest jobs."""
    sites = [slots for one in prospects for slots in sites_of(one).values()]
    ready = [[slot for slot in slots if slot.tier is Tier.READY] for slots in sites]
    return min(
        (slots for slots in ready if len(slots) >= count),
        key=lambda slots: sum(sorted(slot.job_count for slot in slots)[:count]),
        default=[],
    )
