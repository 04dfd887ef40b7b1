from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skerry.offers.v1.internal_pb2_grpc import add_MatchServiceServicer_to_server
from skerry.offers.v1.offers_pb2_grpc import add_OfferServiceServicer_to_server
from skerry_chassis.backends import BackendSettings, configured_backends
from skerry_chassis.reflection import reflect_own_services
from skerry_chassis.service import Service, run_service
from skerry_chassis.settings import setting
from skerry_offers.servicers import MatchServicer, OfferServicer

if TYPE_CHECKING:
    from skerry_offers.desk import Desk


def _open_desk(service: Service, backends: Sequence[BackendSettings]) -> "Desk":
    # A server with no backend does not pay for NumPy and the Redis client.
    from skerry_offers.desk import Desk
    from skerry_offers.library import Library
    from skerry_offers.sharing import Shared

    shared = setting("SKERRY_REDIS_URL", lambda url: Shared(None if url == "off" else url), "off")
    library = Library(backends, setting("SKERRY_CATALOG_DIR", Path), shared)
    service.background(library.run())
    return Desk(library, shared)


async def assemble(service: Service) -> None:
    backends = configured_backends()
    desk = _open_desk(service, backends) if backends else None
    add_OfferServiceServicer_to_server(OfferServicer(desk), service.server)
    add_MatchServiceServicer_to_server(MatchServicer(desk), service.server)
    reflect_own_services(
        service.server, ["skerry.offers.v1.OfferService", "skerry.offers.v1.MatchService"]
    )
    service.follow_policy()


if __name__ == "__main__":
    run_service("offers", "offers", Path(__file__).with_name("migrations"), assemble)
