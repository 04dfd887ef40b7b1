from pathlib import Path

from skerry.metering.v1.internal_pb2_grpc import add_LedgerServiceServicer_to_server
from skerry.metering.v1.metering_pb2_grpc import add_CostServiceServicer_to_server
from skerry_chassis.reflection import reflect_own_services
from skerry_chassis.service import Service, run_service
from skerry_metering.servicers import CostServicer, LedgerServicer


async def assemble(service: Service) -> None:
    add_CostServiceServicer_to_server(CostServicer(service.database), service.server)
    add_LedgerServiceServicer_to_server(LedgerServicer(service.database), service.server)
    reflect_own_services(
        service.server, ["skerry.metering.v1.CostService", "skerry.metering.v1.LedgerService"]
    )
    service.follow_policy()


if __name__ == "__main__":
    run_service("metering", "metering", Path(__file__).with_name("migrations"), assemble)
