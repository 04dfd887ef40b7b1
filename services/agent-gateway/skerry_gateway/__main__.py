import resource
import warnings
from pathlib import Path

from skerry_chassis.reflection import reflect_own_services
from skerry_chassis.service import Service, run_service
from skerry_gateway.entrances import Entrances
from skerry_gateway.front_door.listener import add_front_door
from skerry_gateway.host_service import add_hosts
from skerry_gateway.identity.service import add_identity
from skerry_gateway.replicas.entrances import SharedEntrances
from skerry_gateway.replicas.service import add_replication, find_siblings
from skerry_gateway.traffic.service import add_traffic


async def assemble(service: Service) -> None:
    identities = await add_identity(service)
    siblings = find_siblings(service)
    links = await add_hosts(service, siblings)
    entrances = SharedEntrances(links, siblings) if siblings else Entrances(links)
    await add_front_door(service, identities, entrances)
    routing = await add_traffic(service, identities, links, siblings.lease if siblings else None)
    if siblings:
        add_replication(service, siblings, identities, links, routing)
    names = ("AccessService", "IdentityService", "HostService", "RouteService")
    reflect_own_services(service.server, [f"skerry.gateway.v1.{name}" for name in names])


if __name__ == "__main__":
    # Importing asyncssh warns of algorithms that it supports, in lines that are not JSON.
    warnings.filterwarnings("ignore", message="DSA is deprecated")
    # Each host takes a descriptor or two, and a shell's usual limit is 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    run_service("agent-gateway", "gateway", Path(__file__).with_name("migrations"), assemble)
