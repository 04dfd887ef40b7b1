"""The public AccessService and the internal IdentityService."""

import contextlib
from collections.abc import AsyncIterator

from skerry.common.v1.internal_pb2 import Ack
from skerry.gateway.v1 import internal_pb2 as internal
from skerry.gateway.v1.gateway_pb2_grpc import AccessServiceServicer
from skerry.gateway.v1.internal_pb2_grpc import IdentityServiceServicer
from skerry_gateway.identity.audit import AuditCalls
from skerry_gateway.identity.directory import DirectoryCalls
from skerry_gateway.identity.identities import Identities
from skerry_gateway.identity.signing_keys import SigningKeyCalls
from skerry_gateway.identity.ssh_keys import SshKeyCalls
from skerry_gateway.identity.tokens import TokenCalls, issue_admin_token


class AccessServicer(
    DirectoryCalls, TokenCalls, SshKeyCalls, SigningKeyCalls, AuditCalls, AccessServiceServicer
):
    def __init__(self, identities: Identities) -> None:
        self._identities = identities


class IdentityServicer(IdentityServiceServicer):
    def __init__(self, identities: Identities) -> None:
        self._identities = identities

    async def WatchPolicy(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[internal.Policy]:
        acknowledgements = aiter(request_iterator)
        async with contextlib.aclosing(self._identities.policies()) as policies:
            async for policy in policies:
                yield policy
                if await anext(acknowledgements, None) is None:
                    return

    async def IssueAdminToken(
        self, request: internal.IssueAdminTokenRequest, context: object
    ) -> internal.IssueAdminTokenResponse:
        return internal.IssueAdminTokenResponse(token=await issue_admin_token(self._identities))
