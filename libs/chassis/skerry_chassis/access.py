"""Deciding whether a call may be made, from its token and its method's `AccessRule`."""

import asyncio
import contextlib
import hmac
import time
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NoReturn, cast

import grpc
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from skerry.common.v1.access_pb2 import AccessRule, Role
from skerry.gateway.v1.gateway_pb2 import User
from skerry.gateway.v1.internal_pb2 import Policy
from skerry.gateway.v1.internal_pb2_grpc import IdentityServiceStub
from skerry_chassis import audit
from skerry_chassis.callers import current_token_id, current_user
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, quoted
from skerry_chassis.peers import Peer
from skerry_chassis.rate_limits import RateLimits
from skerry_chassis.tables import last_policy
from skerry_chassis.tokens import Claims, awaits_key, read_token

__all__ = ["FIRST_ADMIN", "FIRST_PROJECT", "Access", "current_user", "denied"]

FIRST_PROJECT = "main"
FIRST_ADMIN = "admin"
VERIFIED_TOKENS_KEPT = 1024
MAX_TOKEN_LENGTH = 2048
CATCH_UP_SECONDS = 2
_MAY_BE_OUTDATED = ("PERMISSION_DENIED", "PROJECT_NOT_FOUND")
_BEHIND = "POLICY_BEHIND"


class Access:
    def __init__(self, database: Database, service_token: str) -> None:
        self._database = database
        self._service_token = service_token.encode()
        self.has_policy = asyncio.Event()
        # The open streams that have brought a policy, and the one that brought the present one.
        self._sources: set[object] = set()
        self._source: object = None
        self._next_policy = asyncio.Event()
        self._adopting = asyncio.Lock()
        self._stored = Policy()
        self._rates = RateLimits.from_environment()
        self._open_streams: set[Callable[[], None]] = set()
        self._use(Policy())

    async def restore(self) -> None:
        """Use the policy that was last seen, so that the service starts without the gateway."""
        for (stored,) in await self._database.execute(select(last_policy.c.policy)):
            self._stored = Policy.FromString(stored)
            self._use(self._stored)
            self.has_policy.set()

    async def adopt(self, policy: Policy, source: object = None) -> None:
        """`source` is the stream that it came on. Each has its policies in order."""
        self._sources.add(source)
        async with self._adopting:
            # Each gateway replica sends every policy, and a slow one must not undo a revocation.
            has_rival = self._source is not source and self._source in self._sources
            is_late = has_rival and policy.version < self._policy.version
            if policy != self._policy and not is_late:
                self._use(policy)
                self._source = source
            self.has_policy.set()
            self._next_policy.set()
            self._next_policy = asyncio.Event()
            # Only now, so that this policy's revocations do not wait for the disk.
            if self._stored != self._policy:
                data = self._policy.SerializeToString()
                row = insert(last_policy).values(singleton=True, policy=data)
                await self._database.execute(
                    row.on_conflict_do_update(index_elements=["singleton"], set_={"policy": data})
                )
                self._stored = self._policy

    async def follow(self, gateway: Peer) -> NoReturn:
        """Take policies from the gateway, and hand it this service's audit events."""
        async with asyncio.TaskGroup() as group:
            group.create_task(audit.hand_over(self._database, gateway))
            await self._take_policies(gateway)

    async def _take_policies(self, gateway: Peer) -> NoReturn:
        """Adopt and acknowledge each policy, which the call that changed it is waiting for."""
        method = IdentityServiceStub(gateway.channel).WatchPolicy

        def watch(**options: Any) -> Any:
            call, source = method(**options), asyncio.current_task()
            call.add_done_callback(lambda _: self._sources.discard(source))
            return call

        async def adopt(policy: Policy) -> None:
            await self.adopt(policy, asyncio.current_task())

        await gateway.consume("policy", cast(Any, watch), adopt)

    async def admit_when_current(self, rule: AccessRule, authorization: str, request: Any) -> None:
        """Admit a new call, and count it against its token's rate."""
        if claims := await self._admit_patiently(rule, authorization, request):
            self._rates.spend(claims.id)

    @contextlib.contextmanager
    def watch(
        self, rule: AccessRule, authorization: str, request: Any, end: Callable[[ApiError], None]
    ) -> Iterator[None]:
        """Call `end` as soon as an admitted call would be refused. Nothing is polled."""
        timer: asyncio.TimerHandle | None = None

        def check() -> None:
            nonlocal timer
            if timer:
                timer.cancel()
            try:
                claims = self._judge(rule, authorization, request)
            except ApiError as refusal:
                end(refusal)
                return
            if claims and claims.expires is not None:
                timer = asyncio.get_running_loop().call_later(claims.expires - time.time(), check)

        self._open_streams.add(check)
        try:
            check()
            yield
        finally:
            self._open_streams.discard(check)
            if timer:
                timer.cancel()

    async def _admit_patiently(
        self, rule: AccessRule, authorization: str, request: Any
    ) -> Claims | None:
        """As `admit`, but if the policy may be outdated, wait a moment for one before refusing."""
        try:
            return self.admit(rule, authorization, request)
        except ApiError as refusal:
            cut_off = not self._sources and refusal.reason in _MAY_BE_OUTDATED
            if not cut_off and refusal.reason != _BEHIND:
                raise
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CATCH_UP_SECONDS):
                await self._next_policy.wait()
        try:
            return self.admit(rule, authorization, request)
        except ApiError as refusal:
            if refusal.reason == _BEHIND and self._sources:
                # No such policy is coming, as when the database was restored from a backup.
                raise _invalid_token() from None
            raise

    def admit(self, rule: AccessRule, authorization: str, request: Any) -> Claims | None:
        """Raise unless the call is allowed. Notes who calls, and fills in an empty project."""
        if claims := self._judge(rule, authorization, request):
            current_user.set(self._users[claims.user])
            current_token_id.set(claims.id)
        return claims

    def _judge(self, rule: AccessRule, authorization: str, request: Any) -> Claims | None:
        """The user's token, or None for another service."""
        scheme, _, token = authorization.partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise _unauthenticated("TOKEN_MISSING", "This call has no token.")
        if rule.service and hmac.compare_digest(token.encode(), self._service_token):
            return None
        claims = self._authenticate(token)
        user = self._users[claims.user]
        if rule.project_role:
            request.project = request.project or FIRST_PROJECT
            self._check_role(user, request.project, rule.project_role)
        elif rule.installation_admin:
            if not user.admin:
                raise denied("Only the installation's admins may do this. Ask one of them.")
        elif not rule.any_user:
            raise denied("This call is not open to users.")
        return claims

    def may_run_in(self, user_name: str, project: str) -> bool:
        return user_name in self._users and project in self._users[user_name].roles

    def _use(self, policy: Policy) -> None:
        self._policy = policy
        self._users = {user.name: user for user in policy.users}
        self._projects = set(policy.projects)
        self._token_ids = set(policy.token_ids)
        # Only the signature's check is cached. Expiry and revocation are judged at every call.
        verify = partial(read_token, public_keys=dict(policy.public_keys))
        self._read_token = lru_cache(VERIFIED_TOKENS_KEPT)(verify)
        self._rates.keep_only(self._token_ids)
        for check in list(self._open_streams):
            check()

    def _authenticate(self, token: str) -> Claims:
        if not self.has_policy.is_set():
            message = "The server is still starting. Try again shortly."
            raise ApiError(grpc.StatusCode.UNAVAILABLE, "STARTING", message)
        if len(token) > MAX_TOKEN_LENGTH:
            raise _invalid_token()
        if (claims := self._read_token(token)) is None:
            is_early = awaits_key(token, self._policy.public_keys, self._policy.version)
            raise _behind() if is_early else _invalid_token()
        if claims.expires is not None and claims.expires <= time.time():
            raise _ended("TOKEN_EXPIRED", "This token has expired.")
        if claims.id in self._token_ids and claims.user in self._users:
            return claims
        if claims.policy_version > self._policy.version:
            raise _behind()
        raise _ended("TOKEN_REVOKED", "This token was revoked, or its user was deleted.")

    def _check_role(self, user: User, project: str, needed: Role.ValueType) -> None:
        if not user.admin and user.roles.get(project, Role.ROLE_UNSPECIFIED) < needed:
            role = Role.Name(needed).removeprefix("ROLE_").lower()
            remedy = "Ask its admin."
            if user.roles and project not in user.roles:
                remedy = f"Ask its admin, or name your own: SKERRY_PROJECT={min(user.roles)}."
            raise denied(f"This needs the {role} role in project {quoted(project)}. {remedy}")
        if project not in self._projects:
            message = f"There is no project {quoted(project)}. The first one is {FIRST_PROJECT!r}."
            raise ApiError(grpc.StatusCode.NOT_FOUND, "PROJECT_NOT_FOUND", message)


def _unauthenticated(reason: str, cause: str) -> ApiError:
    remedy = "Send `authorization: Bearer TOKEN`; on the server, `skerry token print` shows one."
    return ApiError(grpc.StatusCode.UNAUTHENTICATED, reason, f"{cause} {remedy}")


def _invalid_token() -> ApiError:
    return _unauthenticated("TOKEN_INVALID", "This token is not valid on this server.")


def _behind() -> ApiError:
    message = "This part of the server has not heard of this token yet. Try again shortly."
    return ApiError(grpc.StatusCode.UNAVAILABLE, _BEHIND, message)


def _ended(reason: str, cause: str) -> ApiError:
    remedy = "Ask an admin for a new one. On the server, `skerry down` and `skerry up` issue one."
    return ApiError(grpc.StatusCode.UNAUTHENTICATED, reason, f"{cause} {remedy}")


def denied(message: str) -> ApiError:
    return ApiError(grpc.StatusCode.PERMISSION_DENIED, "PERMISSION_DENIED", message)
