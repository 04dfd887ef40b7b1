"""Deciding whether a call may be made, from its token and its method's `AccessRule`."""

import asyncio
import hmac
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

import grpc
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from skerry.common.v1.access_pb2 import AccessRule, Role
from skerry.gateway.v1.gateway_pb2 import User
from skerry.gateway.v1.internal_pb2 import Policy
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, quoted
from skerry_chassis.tables import last_policy
from skerry_chassis.tokens import token_user

FIRST_PROJECT = "main"
FIRST_ADMIN = "admin"
VERIFIED_TOKENS_KEPT = 1024
MAX_TOKEN_LENGTH = 2048

current_user: ContextVar[User] = ContextVar("current_user")


class Access:
    def __init__(self, database: Database, service_token: str) -> None:
        self._database = database
        self._service_token = service_token.encode()
        self.has_policy = asyncio.Event()
        self._use(Policy())

    async def restore(self) -> None:
        """Use the policy that was last seen, so that the service starts without the gateway."""
        for (stored,) in await self._database.execute(select(last_policy.c.policy)):
            self._use(Policy.FromString(stored))
            self.has_policy.set()

    async def adopt(self, policy: Policy) -> None:
        if policy != self._policy:
            data = policy.SerializeToString()
            row = insert(last_policy).values(singleton=True, policy=data)
            await self._database.execute(
                row.on_conflict_do_update(index_elements=["singleton"], set_={"policy": data})
            )
            self._use(policy)
        self.has_policy.set()

    def admit(self, rule: AccessRule, authorization: str, request: Any) -> None:
        """Raise unless the call is allowed. Sets `current_user`, and fills in an empty project."""
        scheme, _, token = authorization.partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise _unauthenticated("TOKEN_MISSING", "This call has no token.")
        if rule.service and hmac.compare_digest(token.encode(), self._service_token):
            return
        user = self._authenticate(token)
        if rule.project_role:
            request.project = request.project or FIRST_PROJECT
            self._check_role(user, request.project, rule.project_role)
        elif not rule.any_user:
            raise _denied("This call is not open to users.")
        current_user.set(user)

    def _use(self, policy: Policy) -> None:
        self._policy = policy
        self._users = {user.name: user for user in policy.users}
        self._projects = set(policy.projects)
        verify = partial(token_user, public_keys=dict(policy.public_keys))
        self._token_user = lru_cache(VERIFIED_TOKENS_KEPT)(verify)

    def _authenticate(self, token: str) -> User:
        if not self.has_policy.is_set():
            message = "The server is still starting. Try again shortly."
            raise ApiError(grpc.StatusCode.UNAVAILABLE, "STARTING", message)
        name = self._token_user(token) if len(token) <= MAX_TOKEN_LENGTH else None
        if name is None or name not in self._users:
            raise _unauthenticated("TOKEN_INVALID", "This token is not valid on this server.")
        return self._users[name]

    def _check_role(self, user: User, project: str, needed: Role.ValueType) -> None:
        if not user.admin and user.roles.get(project, Role.ROLE_UNSPECIFIED) < needed:
            role = Role.Name(needed).removeprefix("ROLE_").lower()
            raise _denied(
                f"This needs the {role} role in project {quoted(project)}. Ask its admin."
            )
        if project not in self._projects:
            message = f"There is no project {quoted(project)}. The first one is {FIRST_PROJECT!r}."
            raise ApiError(grpc.StatusCode.NOT_FOUND, "PROJECT_NOT_FOUND", message)


def _unauthenticated(reason: str, cause: str) -> ApiError:
    remedy = "Send `authorization: Bearer TOKEN`; on the server, `skerry token print` shows one."
    return ApiError(grpc.StatusCode.UNAUTHENTICATED, reason, f"{cause} {remedy}")


def _denied(message: str) -> ApiError:
    return ApiError(grpc.StatusCode.PERMISSION_DENIED, "PERMISSION_DENIED", message)
