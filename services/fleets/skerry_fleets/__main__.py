from functools import partial
from pathlib import Path

from skerry.fleets.v1.fleets_pb2_grpc import add_FleetServiceServicer_to_server
from skerry.fleets.v1.internal_pb2 import AllocationUpdates
from skerry.fleets.v1.internal_pb2_grpc import add_AllocationServiceServicer_to_server
from skerry.gateway.v1.internal_pb2_grpc import HostServiceStub
from skerry.metering.v1.internal_pb2_grpc import LedgerServiceStub, ReadingServiceStub
from skerry.money import parse_usd
from skerry.offers.v1.internal_pb2_grpc import MatchServiceStub
from skerry_chassis.backends import configured_backends
from skerry_chassis.feed import Feed
from skerry_chassis.reflection import reflect_own_services
from skerry_chassis.service import Service, run_service
from skerry_chassis.settings import setting
from skerry_chassis.verdicts import BudgetFollower
from skerry_chassis.work import Worker
from skerry_fleets import queues
from skerry_fleets.allocation_servicer import AllocationServicer
from skerry_fleets.backend_directory import BackendDirectory
from skerry_fleets.budget_turns import note_verdicts, take_turn
from skerry_fleets.census import count_hosts
from skerry_fleets.fleet_servicer import FleetServicer
from skerry_fleets.host_reports import record_host_reports
from skerry_fleets.inventory import Inventory
from skerry_fleets.machine_workers import machine_workers
from skerry_fleets.market import Market
from skerry_fleets.outboxes import send_spans, send_updates
from skerry_fleets.planner import Planner
from skerry_fleets.purse import Purse
from skerry_fleets.readings import ReadingRelay
from skerry_fleets.reaper import reap
from skerry_fleets.reconciler import Reconciler
from skerry_fleets.registry import Registry
from skerry_fleets.scheduler import Scheduler
from skerry_fleets.tables import verdicts
from skerry_fleets.vault import Vault
from skerry_fleets.verification import Verifier


def _local_rate(text: str) -> int | None:
    return None if text == "off" else parse_usd(text)


async def assemble(service: Service) -> None:
    database = service.database
    gateway = service.peer("SKERRY_GATEWAY_ADDRESS")
    hosts = HostServiceStub(gateway.channel)
    metering = service.peer("SKERRY_METERING_ADDRESS")
    ledger, readings = LedgerServiceStub(metering.channel), ReadingServiceStub(metering.channel)
    budgets = BudgetFollower(database, verdicts, note_verdicts)
    await budgets.restore()
    offers = MatchServiceStub(service.peer("SKERRY_OFFERS_ADDRESS").channel)
    updates: Feed[AllocationUpdates] = Feed()

    market = Market(offers)
    backends = configured_backends()
    minimums = {one.name: one.least_billed_seconds for one in backends}

    def purse() -> Purse:
        return Purse(budgets.current(), minimums)

    inventory = Inventory()
    planner = Planner(database, inventory, market, purse)
    scheduler = Scheduler(database, inventory, market, purse)
    directory = BackendDirectory(database, backends, market)
    vault = Vault(database, service.sealer)
    registry = Registry(database, vault)
    await registry.configure_local(setting("SKERRY_LOCAL_FLEET", _local_rate, "off"))

    add_FleetServiceServicer_to_server(
        FleetServicer(database, vault, registry, planner, Verifier(database, ledger), directory),
        service.server,
    )
    add_AllocationServiceServicer_to_server(
        AllocationServicer(database, updates, planner), service.server
    )
    reflect_own_services(
        service.server, ["skerry.fleets.v1.FleetService", "skerry.fleets.v1.AllocationService"]
    )
    service.follow_policy()
    service.censuses.append(count_hosts)
    service.background(
        Worker(database, queues.SCHEDULER, scheduler.place).run(),
        Worker(database, queues.RENTING, scheduler.rent).run(),
        Worker(database, queues.INSTANCES, Reconciler(database, vault, hosts).reconcile).run(),
        Worker(
            database,
            queues.UPDATES,
            partial(send_updates, updates),
            batch_size=5000,
            only_while=updates.has_consumer,
        ).run(),
        Worker(database, queues.USAGE, partial(send_spans, ledger), batch_size=1000).run(),
        gateway.consume("host reports", hosts.WatchHosts, partial(record_host_reports, database)),
        gateway.consume("readings", hosts.WatchReadings, ReadingRelay(database, readings).relay),
        Worker(database, queues.REAPER, partial(reap, budgets=budgets.current)).run(),
        Worker(database, queues.BUDGETS, partial(take_turn, budgets.current)).run(),
        budgets.follow(metering),
    )
    for worker in await machine_workers(database, vault, backends, offers):
        service.background(worker.run())


if __name__ == "__main__":
    run_service("fleets", "fleets", Path(__file__).with_name("migrations"), assemble)
