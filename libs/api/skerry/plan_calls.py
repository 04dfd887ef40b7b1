"""The methods of `Client` that say where work would run, and at what price."""

from collections.abc import Sequence

from skerry.calls import Calls, configure
from skerry.fleets.v1.fleets_pb2 import Backend, ListBackendsRequest, PlanFleetRequest
from skerry.fleets.v1.fleets_pb2_grpc import FleetServiceStub
from skerry.fleets.v1.plan_pb2 import Plan
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.offers.v1.offers_pb2 import (
    Constraints,
    ListOffersRequest,
    ListOffersResponse,
    OfferGrouping,
)
from skerry.offers.v1.offers_pb2_grpc import OfferServiceStub
from skerry.runs.v1.runs_pb2 import ExplainRunRequest, PlanRunRequest
from skerry.runs.v1.runs_pb2_grpc import RunServiceStub
from skerry.runs.v1.spec_pb2 import RunSpec

_LARGEST_PAGE = 1000


class PlanCalls(Calls):
    def plan_run(self, spec: RunSpec | str) -> Plan:
        """Say where a run would be placed now. When nothing fits, the plan says why."""
        request = PlanRunRequest(project=self.project)
        configure(request, spec)
        return self._connection.call(lambda channel: RunServiceStub(channel).PlanRun, request)

    def explain_run(self, name: str) -> Plan:
        """Say what a queued run waits for, or where any other is."""
        request = ExplainRunRequest(project=self.project, name=name)
        return self._connection.call(lambda channel: RunServiceStub(channel).ExplainRun, request)

    def plan_fleet(self, spec: FleetSpec | str) -> Plan:
        """Say what applying a fleet would rent and give up."""
        request = PlanFleetRequest(project=self.project)
        configure(request, spec)
        return self._connection.call(lambda channel: FleetServiceStub(channel).PlanFleet, request)

    def list_backends(self) -> list[Backend]:
        """Return the server's backends, with each one's health, catalog and last error."""
        request = ListBackendsRequest(project=self.project)
        reply = self._connection.call(
            lambda channel: FleetServiceStub(channel).ListBackends, request
        )
        return list(reply.backends)

    def list_offers(
        self,
        constraints: Constraints | None = None,
        limit: int = 100,
        group_by: Sequence[OfferGrouping.ValueType] = (),
    ) -> ListOffersResponse:
        """Return the cheapest `limit` offers, or groups of them, as one reply."""
        if limit < 1:
            raise ValueError(f"limit must be at least 1, not {limit}")
        request = ListOffersRequest(
            project=self.project,
            constraints=constraints,
            page_size=min(limit, _LARGEST_PAGE),
            group_by=group_by,
        )
        pages = self._pages(lambda channel: OfferServiceStub(channel).ListOffers, request)
        found = next(pages)
        while len(found.offers) + len(found.groups) < limit and (page := next(pages, None)):
            found.offers.extend(page.offers)
            found.groups.extend(page.groups)
        del found.offers[limit:], found.groups[limit:]
        found.ClearField("next_page_token")
        return found
