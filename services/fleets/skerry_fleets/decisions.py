"""What a pass of placement can decide."""

from dataclasses import dataclass

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.model import Fleet, Host
from skerry_spec.fitting import Share


@dataclass(frozen=True)
class Place:
    """Book the share now."""

    request: AllocationRequest
    host: Host
    share: Share
    container: bool


@dataclass(frozen=True)
class Wait:
    request: AllocationRequest
    reason: str
    shuns_local: bool
    # The machine on its way that will have room for it.
    awaited: Host | None = None
    is_for_money: bool = False


@dataclass(frozen=True)
class Undecided:
    """It has no room, and whether a machine can be rented for it depends on prices not at hand."""

    request: AllocationRequest


Decision = Place | Wait | Undecided


@dataclass(frozen=True)
class Launch:
    fleet: Fleet
    offer: Offer
    name: str
    # None if the fleet wants the machine for itself.
    request: AllocationRequest | None = None
    for_target: bool = False
