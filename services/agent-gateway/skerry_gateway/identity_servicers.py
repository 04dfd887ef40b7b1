"""The public AccessService and the internal IdentityService."""

from collections.abc import AsyncIterator

from skerry.gateway.v1 import gateway_pb2 as api
from skerry.gateway.v1 import internal_pb2 as internal
from skerry.gateway.v1.gateway_pb2_grpc import AccessServiceServicer
from skerry.gateway.v1.internal_pb2_grpc import IdentityServiceServicer
from skerry_chassis.access import FIRST_ADMIN, current_user
from skerry_gateway.identity import Identities


class AccessServicer(AccessServiceServicer):
    async def GetCurrentUser(self, request: api.GetCurrentUserRequest, context: object) -> api.User:
        return current_user.get()


class IdentityServicer(IdentityServiceServicer):
    def __init__(self, identities: Identities) -> None:
        self._identities = identities

    def WatchPolicy(
        self, request: internal.WatchPolicyRequest, context: object
    ) -> AsyncIterator[internal.Policy]:
        return self._identities.policies()

    async def IssueAdminToken(
        self, request: internal.IssueAdminTokenRequest, context: object
    ) -> internal.IssueAdminTokenResponse:
        token = await self._identities.issue_token(FIRST_ADMIN)
        return internal.IssueAdminTokenResponse(token=token)
