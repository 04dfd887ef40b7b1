from functools import partial
from pathlib import Path

from skerry.fleets.v1.internal_pb2_grpc import AllocationServiceStub
from skerry.gateway.v1.internal_pb2_grpc import HostServiceStub
from skerry.gateway.v1.routes_pb2_grpc import RouteServiceStub
from skerry.metering.v1.internal_pb2_grpc import LedgerServiceStub
from skerry.runs.v1.runs_pb2_grpc import add_RunServiceServicer_to_server
from skerry.runs.v1.secrets_pb2_grpc import add_SecretServiceServicer_to_server
from skerry.runs.v1.uploads_pb2_grpc import add_UploadServiceServicer_to_server
from skerry_chassis.reflection import reflect_public_api
from skerry_chassis.retention import expire
from skerry_chassis.service import Service, run_service
from skerry_chassis.times import utc_now
from skerry_chassis.verdicts import BudgetFollower
from skerry_chassis.work import Worker
from skerry_runs.admission import Admission
from skerry_runs.budget_stops import note_verdicts, stop_the_spent
from skerry_runs.capacity import ask_for_capacity, record_allocation_updates
from skerry_runs.census import count_runs
from skerry_runs.costs import Costs
from skerry_runs.dispatch import Dispatcher, record_attempt_reports
from skerry_runs.history import remove_events, remove_logs
from skerry_runs.logs import Logs
from skerry_runs.model import Queue
from skerry_runs.pacing import Pacing
from skerry_runs.planning import Planner
from skerry_runs.requirements import Requirements
from skerry_runs.secret_servicer import SecretServicer
from skerry_runs.secret_store import SecretStore
from skerry_runs.servicer import RunServicer
from skerry_runs.settings import Addresses, Limits, images_from_environment
from skerry_runs.specs import Specs
from skerry_runs.starts import expect_starts
from skerry_runs.steering import steer
from skerry_runs.tables import verdicts
from skerry_runs.traffic import ROUTES_PER_CALL, record_traffic, send_routes
from skerry_runs.transfers import AT_ONCE, Transfers
from skerry_runs.updates import Updates
from skerry_runs.upload_servicer import UploadServicer, collect_uploads
from skerry_runs.upload_store import UploadStore

# Each batch costs a pass of the scheduler, or a request to each of its hosts.
ATTEMPTS_PER_BATCH = 5000


async def assemble(service: Service) -> None:
    database = service.database
    fleets, gateway = service.peer("SKERRY_FLEETS_ADDRESS"), service.peer("SKERRY_GATEWAY_ADDRESS")
    allocations, hosts = AllocationServiceStub(fleets.channel), HostServiceStub(gateway.channel)
    metering = service.peer("SKERRY_METERING_ADDRESS")
    costs = Costs(LedgerServiceStub(metering.channel))
    budgets = BudgetFollower(database, verdicts, note_verdicts)
    await budgets.restore()
    limits = Limits.from_environment()
    bulk = database.separate_pool(connections=3)

    specs = Specs(database, service.sealer)
    secrets, uploads = SecretStore(database, service.sealer), UploadStore(bulk, service.sealer)
    logs = Logs(bulk, limits.log_bytes)
    updates, routes = Updates(database, specs), RouteServiceStub(gateway.channel)
    admission = Admission(
        database, service.sealer, specs, Requirements(secrets, uploads), updates, allocations
    )
    dispatcher = Dispatcher(database, specs, secrets, hosts, limits, images_from_environment())
    copier = Transfers(database, specs, uploads, hosts)

    ask = partial(ask_for_capacity, database, specs, allocations)
    steering = partial(steer, specs, utc_now(), budgets.current, Pacing())

    planner = Planner(updates, allocations)
    addresses = Addresses.from_environment()
    servicer = RunServicer(database, specs, admission, updates, planner, costs, logs, addresses)
    add_RunServiceServicer_to_server(servicer, service.server)
    add_SecretServiceServicer_to_server(SecretServicer(secrets), service.server)
    add_UploadServiceServicer_to_server(
        UploadServicer(uploads, limits.upload_bytes), service.server
    )
    # The front door sends reflection here: without runs there is little to call anyway.
    reflect_public_api(service.server)
    service.follow_policy()
    service.censuses.append(count_runs)
    expect_starts()
    service.background(
        admission.run(),
        budgets.follow(metering),
        Worker(database, Queue.BUDGETS, partial(stop_the_spent, database, budgets.current)).run(),
        expire("logs", limits.log_retention, partial(remove_logs, database)),
        expire("events", limits.event_retention, partial(remove_events, database)),
        Worker(database, Queue.CAPACITY, ask, ATTEMPTS_PER_BATCH).run(),
        Worker(database, Queue.DISPATCH, dispatcher.dispatch, ATTEMPTS_PER_BATCH).run(),
        Worker(database, Queue.STEER, steering).run(),
        Worker(database, Queue.ROUTE, partial(send_routes, routes), ROUTES_PER_CALL).run(),
        gateway.consume("traffic", routes.WatchTraffic, partial(record_traffic, database)),
        *(
            Worker(database, Queue.TRANSFER, copier.transfer, batch_size=1).run()
            for _ in range(AT_ONCE)
        ),
        Worker(
            database,
            Queue.COLLECT,
            partial(collect_uploads, uploads, limits.upload_retention),
            batch_size=5,
        ).run(),
        fleets.consume(
            "allocation updates",
            allocations.WatchAllocations,
            partial(record_allocation_updates, database, budgets.current),
        ),
        gateway.consume(
            "attempt reports", hosts.WatchAttempts, partial(record_attempt_reports, database)
        ),
        gateway.consume("logs", hosts.WatchLogs, logs.record),
    )


if __name__ == "__main__":
    run_service("runs", "runs", Path(__file__).with_name("migrations"), assemble)
