"""The part of the gateway that knows users, projects and tokens."""

from skerry.gateway.v1.gateway_pb2_grpc import add_AccessServiceServicer_to_server
from skerry.gateway.v1.internal_pb2_grpc import add_IdentityServiceServicer_to_server
from skerry_chassis.service import Service
from skerry_gateway.identity import Identities
from skerry_gateway.identity_servicers import AccessServicer, IdentityServicer


async def add_identity(service: Service) -> Identities:
    identities = Identities(service.database, service.sealer)
    await identities.bootstrap()
    await service.access.adopt(await identities.policy())
    add_AccessServiceServicer_to_server(AccessServicer(), service.server)
    add_IdentityServiceServicer_to_server(IdentityServicer(identities), service.server)
    return identities
