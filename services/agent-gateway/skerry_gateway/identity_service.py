"""The part of the gateway that knows users, projects and tokens."""

import contextlib

from skerry.gateway.v1.gateway_pb2_grpc import add_AccessServiceServicer_to_server
from skerry.gateway.v1.internal_pb2_grpc import add_IdentityServiceServicer_to_server
from skerry_chassis.outages import keep_running
from skerry_chassis.service import Service
from skerry_gateway.identity import Identities
from skerry_gateway.identity_servicers import AccessServicer, IdentityServicer


async def add_identity(service: Service) -> Identities:
    identities = Identities(service.database, service.sealer)
    await identities.bootstrap()
    await service.access.adopt(await identities.policy())

    async def follow_own_policy() -> None:
        async with contextlib.aclosing(identities.policies()) as policies:
            async for policy in policies:
                await service.access.adopt(policy)

    service.background(keep_running("policy", follow_own_policy))
    add_AccessServiceServicer_to_server(AccessServicer(identities), service.server)
    add_IdentityServiceServicer_to_server(IdentityServicer(identities), service.server)
    return identities
