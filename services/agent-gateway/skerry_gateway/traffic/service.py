"""The part of the gateway that routes services' requests."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import NoReturn

from skerry.common.v1.internal_pb2 import Ack
from skerry.gateway.v1.routes_pb2 import TrafficReports, UpdateRoutesRequest, UpdateRoutesResponse
from skerry.gateway.v1.routes_pb2_grpc import (
    RouteServiceServicer,
    add_RouteServiceServicer_to_server,
)
from skerry_chassis.outages import keep_running
from skerry_chassis.peers import KEEPALIVE
from skerry_chassis.service import Service
from skerry_chassis.settings import setting
from skerry_gateway.identity.identities import Identities
from skerry_gateway.links import Links
from skerry_gateway.outlets import REPORT_BATCH_BYTES, Outlet
from skerry_gateway.replicas.lease import Lease
from skerry_gateway.replicas.views import Views
from skerry_gateway.traffic.figures import Figures
from skerry_gateway.traffic.route_store import RouteStore
from skerry_gateway.traffic.routing import Routing
from skerry_gateway.traffic.watching import Watcher

REPORTS_PER_BATCH = 100


class RouteServicer(RouteServiceServicer):
    def __init__(self, routing: Routing, is_shared: bool) -> None:
        self._routing = routing
        self._is_shared = is_shared
        self.outlet: Outlet[TrafficReports] = Outlet("traffic reports", REPORT_BATCH_BYTES)

    async def UpdateRoutes(
        self, request: UpdateRoutesRequest, context: object
    ) -> UpdateRoutesResponse:
        was_in_force = self._routing.is_settled
        if self._is_shared:
            await self._routing.catch_up()
        await self._routing.update(request.routes)
        return UpdateRoutesResponse(was_in_force=was_in_force)

    def WatchTraffic(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[TrafficReports]:
        return self.outlet.feed.serve(request_iterator)

    async def tell_runs(self) -> NoReturn:
        services = self._routing.services
        while True:
            run_ids = await self._routing.unreported.take(REPORTS_PER_BATCH)
            if reports := [services[run_id].report() for run_id in run_ids if run_id in services]:
                await self.outlet.send(TrafficReports(reports=reports))


async def add_traffic(
    service: Service, identities: Identities, links: Links, lease: Lease | None
) -> Routing:
    folder = setting("SKERRY_TRAFFIC_DIR", Path)
    domain = setting("SKERRY_SERVICES_DOMAIN", str, "")
    routing = Routing(RouteStore(service.database), links, folder, domain)
    await routing.load(await identities.policy())
    servicer = RouteServicer(routing, is_shared=lease is not None)
    add_RouteServiceServicer_to_server(servicer, service.server)

    async def follow_policy() -> None:
        async with contextlib.aclosing(identities.policies()) as policies:
            async for policy in policies:
                await routing.adopt(policy)

    service.background(
        keep_running("routing", partial(routing.run, is_eager=lease is not None)),
        routing.tunnels.run(),
        # Among several, an Envoy that hangs must be dropped, or rollouts would wait for it.
        routing.xds.serve(setting("SKERRY_XDS_SOCKET", str), KEEPALIVE if lease else ()),
        Watcher(routing, Figures(setting("SKERRY_ENVOY_ADMIN_SOCKET", str))).run(),
        keep_running("routes' policy", follow_policy),
    )
    if lease:
        views = Views(service.database, lease, routing, servicer.outlet.feed)
        service.background(views.share_own(), views.tell_runs())
    else:
        service.background(servicer.tell_runs(), servicer.outlet.run())
    return routing
