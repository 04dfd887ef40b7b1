"""The part of the gateway that knows users, projects and tokens."""

import contextlib
from functools import partial

from skerry.common.v1.internal_pb2_grpc import add_AuditIntakeServiceServicer_to_server
from skerry.gateway.v1.gateway_pb2_grpc import add_AccessServiceServicer_to_server
from skerry.gateway.v1.internal_pb2_grpc import add_IdentityServiceServicer_to_server
from skerry_chassis.outages import keep_running
from skerry_chassis.retention import expire, retention_setting
from skerry_chassis.service import Service
from skerry_gateway.identity import audit
from skerry_gateway.identity.identities import Identities
from skerry_gateway.identity.servicers import AccessServicer, IdentityServicer


async def add_identity(service: Service) -> Identities:
    identities = Identities(service.database, service.sealer)
    await identities.bootstrap()
    await service.access.adopt(await identities.policy())

    async def follow_own_policy() -> None:
        async with contextlib.aclosing(identities.policies()) as policies:
            async for policy in policies:
                await service.access.adopt(policy, "own")

    retention = retention_setting("SKERRY_AUDIT_RETENTION_SECONDS", audit.RETENTION)
    service.background(
        keep_running("policy", follow_own_policy),
        expire("audit events", retention, partial(audit.remove_old, service.database)),
    )
    intake = audit.AuditIntakeServicer(service.database)
    add_AuditIntakeServiceServicer_to_server(intake, service.server)
    add_AccessServiceServicer_to_server(AccessServicer(identities), service.server)
    add_IdentityServiceServicer_to_server(IdentityServicer(identities), service.server)
    return identities
