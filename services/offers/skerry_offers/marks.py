"""Marks on offers that have just failed, so that the next launch tries another."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

from skerry.offers.v1.offers_pb2 import AVAILABILITY_NO_QUOTA, Offer
from skerry_chassis.clouds import CLOUDS

MARK_SECONDS: Final = 180
LONGEST_RENEWAL_SECONDS: Final = 3600
MOST_MARKS: Final = 2000
LONGEST_MESSAGE: Final = 300


class Target(NamedTuple):
    """With no instance type, it stands for all of the region's offers, or else the backend's."""

    backend: str
    region: str = ""
    zone: str = ""
    instance_type: str = ""
    spot: bool = False
    # With these, it stands for every type that has such GPUs and is at least as large.
    gpu_name: str = ""
    gpu_count: int = 0
    cpus: float = 0


@dataclass(frozen=True)
class Mark:
    expiry: float  # In seconds since the epoch.
    availability: int
    message: str
    walk: str = ""
    since: float = 0


Marks = Mapping[Target, Mark]


def marks_for(offers: Iterable[Offer], message: str, now: float, walk: str = "") -> Marks:
    return {
        _target(offer): Mark(
            now + MARK_SECONDS, offer.availability, message[:LONGEST_MESSAGE], walk, now
        )
        for offer in offers
    }


def renewed(marks: Marks, walk: str, now: float) -> Marks:
    return {
        target: replace(mark, expiry=now + MARK_SECONDS)
        for target, mark in marks.items()
        if walk
        and mark.walk == walk
        and now < min(mark.expiry, mark.since + LONGEST_RENEWAL_SECONDS)
    }


def merged(old: Marks, new: Marks, now: float) -> Marks:
    """The later mark on each offer, of those that still hold."""
    both = sorted([*old.items(), *new.items()], key=lambda pair: (pair[1].expiry, pair[0]))
    return dict([pair for pair in both if pair[1].expiry > now][-MOST_MARKS:])


def _target(offer: Offer) -> Target:
    if not offer.instance_type:
        return Target(offer.backend, offer.region)
    if offer.availability == AVAILABILITY_NO_QUOTA and offer.backend_type in CLOUDS:
        # A cloud's quota is for a region and a model of GPU.
        size = offer.gpu_name, offer.gpu_count, offer.cpus
        return Target(offer.backend, offer.region, "", offer.instance_type, offer.spot, *size)
    return Target(offer.backend, offer.region, offer.zone, offer.instance_type, offer.spot)
