from pathlib import Path

from skerry.gateway.v1.gateway_pb2_grpc import add_AccessServiceServicer_to_server
from skerry.gateway.v1.internal_pb2_grpc import (
    add_HostServiceServicer_to_server,
    add_IdentityServiceServicer_to_server,
)
from skerry_chassis.reflection import reflect_own_services
from skerry_chassis.service import Service, run_service
from skerry_chassis.settings import setting
from skerry_gateway.host_servicer import HostServicer
from skerry_gateway.identity import Identities
from skerry_gateway.identity_servicers import AccessServicer, IdentityServicer
from skerry_gateway.links import Links
from skerry_gateway.local_transport import LocalTransport
from skerry_gateway.outlets import Outlets


async def assemble(service: Service) -> None:
    identities = Identities(service.database, service.sealer)
    await identities.bootstrap()
    await service.access.adopt(await identities.policy())

    outlets = Outlets()
    local = LocalTransport(setting("SKERRY_LOCAL_AGENT_DIR", Path))
    links = Links(service.database, service.sealer, outlets, local)

    add_AccessServiceServicer_to_server(AccessServicer(), service.server)
    add_IdentityServiceServicer_to_server(IdentityServicer(identities), service.server)
    add_HostServiceServicer_to_server(HostServicer(links, outlets), service.server)
    names = ("AccessService", "IdentityService", "HostService")
    reflect_own_services(service.server, [f"skerry.gateway.v1.{name}" for name in names])
    await links.load()
    service.background(links.run(), outlets.attempts.run(), outlets.hosts.run(), outlets.logs.run())


if __name__ == "__main__":
    run_service("agent-gateway", "gateway", Path(__file__).with_name("migrations"), assemble)
