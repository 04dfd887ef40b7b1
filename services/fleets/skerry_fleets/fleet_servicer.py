"""The public FleetService."""

from collections import Counter
from collections.abc import AsyncIterator
from itertools import accumulate

import grpc

from skerry.fleets.v1 import fleets_pb2 as api
from skerry.fleets.v1.fleets_pb2_grpc import FleetServiceServicer
from skerry.fleets.v1.plan_pb2 import Plan
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.metering.v1.metering_pb2 import CostAudit
from skerry_chassis.access import current_user
from skerry_chassis.configuration import spec_of
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, quoted
from skerry_chassis.paging import Page
from skerry_fleets import store
from skerry_fleets.backend_directory import BackendDirectory
from skerry_fleets.model import Fleet
from skerry_fleets.planner import Planner
from skerry_fleets.queues import fleet_topic
from skerry_fleets.registry import Registry
from skerry_fleets.vault import Vault
from skerry_fleets.verification import Verifier
from skerry_fleets.views import show_fleet

# Keeps a page within the 4 MiB that gRPC clients take by default.
INSTANCES_PER_PAGE = 2000


class FleetServicer(FleetServiceServicer):
    def __init__(
        self,
        database: Database,
        vault: Vault,
        registry: Registry,
        planner: Planner,
        verifier: Verifier,
        backends: BackendDirectory,
    ) -> None:
        self._backends = backends
        self._verifier = verifier
        self._planner = planner
        self._database = database
        self._vault = vault
        self._registry = registry

    async def ApplyFleet(self, request: api.ApplyFleetRequest, context: object) -> api.Fleet:
        spec = await spec_of(request, FleetSpec)
        user = current_user.get().name
        fleet_id = await self._registry.apply(request.project, user, spec, request.request_id)
        return await self._show(request.project, fleet_id)

    async def PlanFleet(self, request: api.PlanFleetRequest, context: object) -> Plan:
        return await self._planner.plan_fleet(request.project, await spec_of(request, FleetSpec))

    async def GetFleet(self, request: api.GetFleetRequest, context: object) -> api.Fleet:
        return await self._show(request.project, request.name)

    async def WatchFleet(
        self, request: api.WatchFleetRequest, context: object
    ) -> AsyncIterator[api.Fleet]:
        fleet, sent = await self._find(request.project, request.name), None
        with self._database.signals.subscribe(fleet_topic(fleet.id)) as changes:
            while True:
                if (shown := await self._show(fleet.project, fleet.id)) != sent:
                    yield (sent := shown)
                if shown.HasField("delete_time"):
                    return
                await changes.wait()

    async def DeleteFleet(self, request: api.DeleteFleetRequest, context: object) -> api.Fleet:
        fleet = await self._find(request.project, request.name)
        await self._registry.delete(fleet, request.instance, request.force)
        return await self._show(fleet.project, fleet.id)

    async def ListFleets(
        self, request: api.ListFleetsRequest, context: object
    ) -> api.ListFleetsResponse:
        page = Page(request, "", request.project)
        found = await store.list_fleets(self._database, request.project, page.after, page.fetch)
        hosts = await store.hosts_of_fleets(self._database, [fleet.id for fleet in found])
        sizes = Counter(host.fleet.id for host in hosts)
        totals = accumulate(sizes[fleet.id] for fleet in found)
        page.shrink(sum(total <= INSTANCES_PER_PAGE for total in totals))
        fleets, token = page.cut(found, lambda fleet: fleet.name)
        shown = [show_fleet(fleet, hosts) for fleet in fleets]
        return api.ListFleetsResponse(fleets=shown, next_page_token=token)

    async def ListBackends(
        self, request: api.ListBackendsRequest, context: object
    ) -> api.ListBackendsResponse:
        return api.ListBackendsResponse(backends=await self._backends.list(request.project))

    async def VerifyCosts(self, request: api.VerifyCostsRequest, context: object) -> CostAudit:
        return await self._verifier.verify(request.project)

    async def _find(self, project: str, name: str) -> Fleet:
        if fleet := await store.find_fleet(self._database, project, name.lower()):
            return fleet
        message = (
            f"Project {project} has no fleet {quoted(name)}. `skerry fleet list` shows its fleets."
        )
        raise ApiError(grpc.StatusCode.NOT_FOUND, "FLEET_NOT_FOUND", message)

    async def _show(self, project: str, name: str) -> api.Fleet:
        fleet = await self._find(project, name)
        hosts = await store.hosts_of_fleets(self._database, [fleet.id])
        return show_fleet(fleet, hosts, await self._vault.spec(fleet))
