from datetime import timedelta
from functools import partial
from pathlib import Path

from skerry.metering.v1.budgets_pb2_grpc import add_BudgetServiceServicer_to_server
from skerry.metering.v1.internal_pb2_grpc import (
    add_LedgerServiceServicer_to_server,
    add_ReadingServiceServicer_to_server,
)
from skerry.metering.v1.metering_pb2_grpc import add_CostServiceServicer_to_server
from skerry.metering.v1.metrics_pb2_grpc import add_MetricServiceServicer_to_server
from skerry_chassis.backends import configured_backends
from skerry_chassis.http_pages import close_at_end
from skerry_chassis.reflection import reflect_own_services
from skerry_chassis.retention import expire, retention_setting
from skerry_chassis.service import Service, run_service
from skerry_metering import sample_store
from skerry_metering.budget_servicer import BudgetServicer
from skerry_metering.census import count_spend
from skerry_metering.endpoint import Endpoint
from skerry_metering.metric_servicers import MetricServicer, ReadingServicer
from skerry_metering.servicers import CostServicer, LedgerServicer


async def assemble(service: Service) -> None:
    database = service.database
    bulk = database.separate_pool(connections=3)
    budgets = BudgetServicer(database, service.access)
    add_BudgetServiceServicer_to_server(budgets, service.server)
    add_CostServiceServicer_to_server(CostServicer(database, bulk), service.server)
    add_LedgerServiceServicer_to_server(
        LedgerServicer(database, bulk, budgets, configured_backends()), service.server
    )
    add_MetricServiceServicer_to_server(MetricServicer(bulk), service.server)
    add_ReadingServiceServicer_to_server(ReadingServicer(bulk), service.server)
    names = ("BudgetService", "CostService", "LedgerService", "MetricService", "ReadingService")
    reflect_own_services(service.server, [f"skerry.metering.v1.{name}" for name in names])
    service.follow_policy()
    service.censuses.append(count_spend)
    retention = retention_setting("SKERRY_METRICS_RETENTION_SECONDS", timedelta(hours=3))
    service.background(
        expire("samples", retention, partial(sample_store.remove_batch, database)),
        close_at_end(await Endpoint(bulk, service.access).listen()),
    )


if __name__ == "__main__":
    run_service("metering", "metering", Path(__file__).with_name("migrations"), assemble)
