"""Marks on offers that have just failed, so that the next launch tries another."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

from skerry.offers.v1.offers_pb2 import Offer

MARK_SECONDS: Final = 180
MOST_MARKS: Final = 2000
LONGEST_MESSAGE: Final = 300


class Target(NamedTuple):
    """With no instance type, it stands for all of the region's offers, or else the backend's."""

    backend: str
    region: str = ""
    zone: str = ""
    instance_type: str = ""
    spot: bool = False


@dataclass(frozen=True)
class Mark:
    expiry: float  # In seconds since the epoch.
    availability: int
    message: str


Marks = Mapping[Target, Mark]


def marks_for(offers: Iterable[Offer], message: str, now: float) -> Marks:
    return {
        _target(offer): Mark(now + MARK_SECONDS, offer.availability, message[:LONGEST_MESSAGE])
        for offer in offers
    }


def merged(old: Marks, new: Marks, now: float) -> Marks:
    """The later mark on each offer, of those that still hold."""
    both = sorted([*old.items(), *new.items()], key=lambda pair: (pair[1].expiry, pair[0]))
    return dict([pair for pair in both if pair[1].expiry > now][-MOST_MARKS:])


def _target(offer: Offer) -> Target:
    if not offer.instance_type:
        return Target(offer.backend, offer.region)
    return Target(offer.backend, offer.region, offer.zone, offer.instance_type, offer.spot)
