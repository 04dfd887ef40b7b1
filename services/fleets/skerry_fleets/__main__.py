from functools import partial
from pathlib import Path

from skerry.fleets.v1.fleets_pb2_grpc import add_FleetServiceServicer_to_server
from skerry.fleets.v1.internal_pb2 import AllocationUpdates
from skerry.fleets.v1.internal_pb2_grpc import add_AllocationServiceServicer_to_server
from skerry.gateway.v1.internal_pb2_grpc import HostServiceStub
from skerry.metering.v1.internal_pb2_grpc import LedgerServiceStub
from skerry_chassis.feed import Feed
from skerry_chassis.reflection import reflect_own_services
from skerry_chassis.service import Service, run_service
from skerry_chassis.settings import setting
from skerry_chassis.work import Worker
from skerry_fleets import queues
from skerry_fleets.allocation_servicer import AllocationServicer
from skerry_fleets.fleet_servicer import FleetServicer
from skerry_fleets.hosts import reconcile_instances, record_host_reports
from skerry_fleets.local_fleet import configure_local_fleet, parse_local_fleet
from skerry_fleets.outboxes import send_spans, send_updates
from skerry_fleets.scheduler import schedule


async def assemble(service: Service) -> None:
    database = service.database
    gateway = service.peer("SKERRY_GATEWAY_ADDRESS")
    hosts = HostServiceStub(gateway.channel)
    ledger = LedgerServiceStub(service.peer("SKERRY_METERING_ADDRESS").channel)
    updates: Feed[AllocationUpdates] = Feed()

    await configure_local_fleet(database, setting("SKERRY_LOCAL_FLEET", parse_local_fleet, "off"))

    add_FleetServiceServicer_to_server(FleetServicer(database), service.server)
    add_AllocationServiceServicer_to_server(AllocationServicer(database, updates), service.server)
    reflect_own_services(
        service.server, ["skerry.fleets.v1.FleetService", "skerry.fleets.v1.AllocationService"]
    )
    service.follow_policy()
    service.background(
        Worker(database, queues.SCHEDULER, schedule).run(),
        Worker(database, queues.INSTANCES, partial(reconcile_instances, database, hosts)).run(),
        Worker(database, queues.UPDATES, partial(send_updates, updates), batch_size=1000).run(),
        Worker(database, queues.USAGE, partial(send_spans, ledger), batch_size=1000).run(),
        gateway.consume("host reports", hosts.WatchHosts, partial(record_host_reports, database)),
    )


if __name__ == "__main__":
    run_service("fleets", "fleets", Path(__file__).with_name("migrations"), assemble)
