"""The public OfferService, and the MatchService that fleets calls."""

from typing import TYPE_CHECKING

from skerry.common.v1.policies_pb2 import SpotPolicy
from skerry.offers.v1 import internal_pb2 as match
from skerry.offers.v1 import offers_pb2 as offers
from skerry.offers.v1.internal_pb2_grpc import MatchServiceServicer
from skerry.offers.v1.offers_pb2_grpc import OfferServiceServicer
from skerry_chassis.errors import invalid
from skerry_spec.validation import rules
from skerry_spec.validation.placement import RENTAL_CHECKS

if TYPE_CHECKING:
    from skerry_offers.desk import Desk

NO_BACKEND = offers.Miss(
    reason=offers.REJECTION_REASON_NO_BACKEND,
    message="The server has no backend to rent from. Add one to `backends` in config.yml.",
)
_MARKS = (offers.AVAILABILITY_NO_CAPACITY, offers.AVAILABILITY_NO_QUOTA, offers.AVAILABILITY_FAILED)


class OfferServicer(OfferServiceServicer):
    def __init__(self, desk: "Desk | None") -> None:
        self._desk = desk

    async def ListOffers(
        self, request: offers.ListOffersRequest, context: object
    ) -> offers.ListOffersResponse:
        for field, description in rules.fields("constraints", request.constraints, RENTAL_CHECKS):
            raise invalid(field, description)
        if request.constraints.spot_policy not in SpotPolicy.values():
            raise invalid(
                "constraints.spot_policy", "is not a policy; use one that the proto names"
            )
        by = request.group_by
        if len(set(by) & set(offers.OfferGrouping.values()[1:])) < len(by):
            raise invalid("group_by", "must name each of GPU, backend and region at most once")
        if self._desk is None:
            return offers.ListOffersResponse(miss=NO_BACKEND)
        return await self._desk.list(request)


class MatchServicer(MatchServiceServicer):
    def __init__(self, desk: "Desk | None") -> None:
        self._desk = desk

    async def MatchOffers(
        self, request: match.MatchOffersRequest, context: object
    ) -> match.MatchOffersResponse:
        if self._desk is not None:
            return await self._desk.match(request)
        none = match.FleetMatch(miss=NO_BACKEND)
        return match.MatchOffersResponse(
            demands=[
                match.DemandMatch(candidates=[none] * len(one.candidates), outside_miss=NO_BACKEND)
                for one in request.demands
            ]
        )

    async def MarkOffers(
        self, request: match.MarkOffersRequest, context: object
    ) -> match.MarkOffersResponse:
        if any(offer.availability not in _MARKS for offer in request.offers):
            raise invalid("offers.availability", "is no mark; use NO_CAPACITY, NO_QUOTA or FAILED")
        if self._desk is not None:
            await self._desk.mark(request)
        return match.MarkOffersResponse()
