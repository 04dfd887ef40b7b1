"""Telling the gateway of services' routes, and hearing what became of them."""

from typing import TYPE_CHECKING

from skerry.gateway.v1.routes_pb2 import Route, TrafficReport, TrafficReports, UpdateRoutesRequest
from skerry_chassis.database import Database
from skerry_chassis.work import Batch
from skerry_runs import crew_store, serving

if TYPE_CHECKING:
    from skerry.gateway.v1.routes_pb2_grpc import RouteServiceAsyncStub

# With 10,000 replicas each, as in the largest rollout, this many routes fit in one message.
ROUTES_PER_CALL = 15


async def send_routes(gateway: "RouteServiceAsyncStub", batch: Batch) -> None:
    routes = [Route.FromString(item.payload) for item in batch.items]
    await gateway.UpdateRoutes(UpdateRoutesRequest(routes=routes))


async def record_traffic(database: Database, batch: TrafficReports) -> None:
    """Most reports only move a load within what the replicas can take, and write nothing."""
    reports: dict[str, TrafficReport] = {report.run_id: report for report in batch.reports}
    news = [
        service.run_id
        for service in await crew_store.read_services(database, list(reports))
        if (report := reports[service.run_id]).routed
        or report.unrouted
        or report.drained
        or serving.with_report(service, report) != service
    ]
    if news:
        named = [key for one in batch.reports for key in (*one.routed, *one.unrouted, *one.drained)]
        await crew_store.change(
            database, news, lambda crew: serving.note_traffic(crew, reports[crew.run.id]), named
        )
