import warnings
from pathlib import Path

from skerry_chassis.reflection import reflect_own_services
from skerry_chassis.service import Service, run_service
from skerry_gateway.front_door.listener import add_front_door
from skerry_gateway.host_service import add_hosts
from skerry_gateway.identity_service import add_identity
from skerry_gateway.traffic.service import add_traffic


async def assemble(service: Service) -> None:
    identities = await add_identity(service)
    links = await add_hosts(service)
    await add_front_door(service, identities, links)
    await add_traffic(service, identities, links)
    names = ("AccessService", "IdentityService", "HostService", "RouteService")
    reflect_own_services(service.server, [f"skerry.gateway.v1.{name}" for name in names])


if __name__ == "__main__":
    # Importing asyncssh warns of algorithms that it supports, in lines that are not JSON.
    warnings.filterwarnings("ignore", message="DSA is deprecated")
    run_service("agent-gateway", "gateway", Path(__file__).with_name("migrations"), assemble)
