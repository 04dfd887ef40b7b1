"""Instances and machines to rent, as a plan lists them."""

from skerry.money import format_usd, parse_usd
from skerry.offers.v1.internal_pb2 import FleetMatch
from skerry.offers.v1.offers_pb2 import Availability, Offer
from skerry_fleets.capacity import Slot, Tier
from skerry_spec.fitting import GB

MOST_OFFERS = 50


def instance_offer(slot: Slot, *, has_room: bool) -> Offer:
    instance = slot.host.instance
    offer = Offer(instance=instance.name)
    offer.MergeFrom(_own_host(slot) if instance.offer is None else instance.offer)
    offer.available, offer.availability = has_room, _availability(slot, has_room)
    return offer


def new_offers(quote: FleetMatch | None, *, may_grow: bool) -> list[Offer]:
    listed = []
    for quoted in quote.offers if quote else ():
        offer = Offer()
        offer.CopyFrom(quoted)
        if offer.available and not may_grow:
            offer.available, offer.availability = False, Availability.AVAILABILITY_BUSY
        listed.append(offer)
    return listed


def describe(offer: Offer) -> str:
    market = "spot " if offer.spot else ""
    place = f"{offer.backend} {offer.zone or offer.region}"
    return (
        f"{market}{offer.instance_type} in {place} at ${format_usd(parse_usd(offer.price_usd))}/h"
    )


def _availability(slot: Slot, has_room: bool) -> Availability.ValueType:
    if slot.tier is Tier.CLOSED:
        return Availability.AVAILABILITY_OUT_OF_SERVICE
    if not has_room:
        return Availability.AVAILABILITY_BUSY
    if slot.tier is not Tier.READY:
        return Availability.AVAILABILITY_STARTING
    return Availability.AVAILABILITY_IDLE if slot.is_empty else Availability.AVAILABILITY_SHARED


def _own_host(slot: Slot) -> Offer:
    machine = slot.build.machine
    offer = Offer(
        price_usd=format_usd(machine.rate_nanos),
        cpu_arch=slot.host.instance.facts.cpu_arch,
        cpus=machine.size.cpu_milli / 1000,
        memory_gb=machine.size.memory_bytes / GB,
        disk_gb=(machine.disk_bytes or 0) / GB,
        gpu_count=len(machine.gpus),
    )
    for gpu in machine.gpus[:1]:
        offer.gpu_vendor, offer.gpu_name, offer.gpu_memory_gb = gpu.vendor, gpu.name, gpu.memory_gb
        offer.gpu_compute_capability = gpu.compute_capability
    return offer
