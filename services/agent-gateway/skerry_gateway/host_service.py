"""The part of the gateway that reaches hosts."""

from pathlib import Path

from skerry.gateway.v1.internal_pb2_grpc import add_HostServiceServicer_to_server
from skerry_chassis.service import Service
from skerry_chassis.settings import setting
from skerry_gateway.host_servicer import HostServicer
from skerry_gateway.links import Links
from skerry_gateway.local_transport import LocalTransport
from skerry_gateway.outlets import Outlets


async def add_hosts(service: Service) -> Links:
    outlets = Outlets()
    local = LocalTransport(setting("SKERRY_LOCAL_AGENT_DIR", Path))
    links = Links(service.database, service.sealer, outlets, local)
    add_HostServiceServicer_to_server(HostServicer(links, outlets), service.server)
    await links.load()
    service.background(links.run(), outlets.attempts.run(), outlets.hosts.run(), outlets.logs.run())
    return links
