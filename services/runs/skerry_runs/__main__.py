from functools import partial
from pathlib import Path

from skerry.fleets.v1.internal_pb2_grpc import AllocationServiceStub
from skerry.gateway.v1.internal_pb2_grpc import HostServiceStub
from skerry.metering.v1.internal_pb2_grpc import LedgerServiceStub
from skerry.runs.v1.runs_pb2_grpc import add_RunServiceServicer_to_server
from skerry_chassis.reflection import reflect_public_api
from skerry_chassis.service import Service, run_service
from skerry_chassis.settings import setting
from skerry_chassis.work import Worker
from skerry_runs.admission import Admission
from skerry_runs.capacity import ask_for_capacity, record_allocation_updates
from skerry_runs.costs import Costs
from skerry_runs.dispatch import Dispatcher, record_attempt_reports
from skerry_runs.logs import DEFAULT_LIMIT, Logs, parse_limit
from skerry_runs.model import Queue
from skerry_runs.servicer import RunServicer
from skerry_runs.specs import Specs


async def assemble(service: Service) -> None:
    database = service.database
    fleets, gateway = service.peer("SKERRY_FLEETS_ADDRESS"), service.peer("SKERRY_GATEWAY_ADDRESS")
    allocations, hosts = AllocationServiceStub(fleets.channel), HostServiceStub(gateway.channel)
    costs = Costs(LedgerServiceStub(service.peer("SKERRY_METERING_ADDRESS").channel))
    log_limit = setting("SKERRY_LOG_LIMIT_BYTES", parse_limit, str(DEFAULT_LIMIT))

    specs = Specs(database, service.sealer)
    logs = Logs(database.separate_pool(connections=3), log_limit)
    admission = Admission(database, service.sealer, specs, allocations)
    dispatcher = Dispatcher(database, specs, hosts, log_limit)

    servicer = RunServicer(database, specs, admission, costs, logs)
    add_RunServiceServicer_to_server(servicer, service.server)
    # The front door sends reflection here: without runs there is little to call anyway.
    reflect_public_api(service.server)
    service.follow_policy()
    service.background(
        admission.run(),
        Worker(
            database, Queue.CAPACITY, partial(ask_for_capacity, database, specs, allocations)
        ).run(),
        Worker(database, Queue.DISPATCH, dispatcher.dispatch).run(),
        fleets.consume(
            "allocation updates",
            allocations.WatchAllocations,
            partial(record_allocation_updates, database),
        ),
        gateway.consume(
            "attempt reports", hosts.WatchAttempts, partial(record_attempt_reports, database)
        ),
        gateway.consume("logs", hosts.WatchLogs, logs.record),
    )


if __name__ == "__main__":
    run_service("runs", "runs", Path(__file__).with_name("migrations"), assemble)
