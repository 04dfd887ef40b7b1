"""The calls about tokens, of which only records are kept."""

from datetime import datetime, timedelta
from typing import NamedTuple

import grpc
from sqlalchemy import delete, insert, select

from skerry.gateway.v1 import gateway_pb2 as api
from skerry_chassis.access import current_user
from skerry_chassis.errors import ApiError, invalid
from skerry_chassis.ids import is_id, new_id
from skerry_chassis.paging import Page
from skerry_chassis.times import to_timestamp, utc_now
from skerry_chassis.tokens import Claims, sign_token
from skerry_chassis.transaction import Transaction
from skerry_gateway.identity import audit, rules
from skerry_gateway.identity.identities import Identities
from skerry_gateway.identity.tables import tokens, users

MAX_LIFETIME = timedelta(days=36525)
MAX_DESCRIPTION = 200
# The records of ended tokens explain a refusal and make retries safe, for a while.
ENDED_KEPT_PER_USER = 20


class Record(NamedTuple):
    """A row of `tokens`."""

    id: str
    user_name: str
    description: str
    creator: str
    request_id: str
    policy_version: int
    create_time: datetime
    expire_time: datetime | None
    revoke_time: datetime | None
    key_id: str

    def has_ended(self, now: datetime) -> bool:
        return bool(self.revoke_time or (self.expire_time and self.expire_time <= now))

    def shown(self) -> api.Token:
        return api.Token(
            id=self.id,
            user=self.user_name,
            description=self.description,
            creator=self.creator,
            create_time=to_timestamp(self.create_time),
            expire_time=to_timestamp(self.expire_time),
            revoke_time=to_timestamp(self.revoke_time),
            signing_key_id=self.key_id,
        )


class TokenCalls:
    _identities: Identities

    async def CreateToken(
        self, request: api.CreateTokenRequest, context: object
    ) -> api.CreateTokenResponse:
        user, lifetime = rules.owner_named(request.user), _lifetime(request)
        rules.check_line("description", request.description, MAX_DESCRIPTION)
        rules.check_line("request_id", request.request_id, rules.MAX_REQUEST_ID)
        asked = (request.description, current_user.get().name, request.request_id)
        async with self._identities.change() as (tx, version):
            await rules.require_user(tx, user)
            now, held = utc_now(), await _records(tx, user)
            expiry, key_id = _expiry(now, lifetime), await self._identities.current_key_id(tx)
            record = Record(new_id(), user, *asked, version, now, expiry, None, key_id)
            if earlier := _repeated(record, lifetime, held):
                record = earlier
            else:
                working = sum(not each.has_ended(now) for each in held)
                remedy = "Revoke one with `skerry token revoke`."
                rules.check_room(working, rules.MAX_TOKENS_PER_USER, f"tokens of {user}", remedy)
                await _store(tx, record, held)
            token = await _sign(self._identities, tx, record)
        shown = record.shown()
        return api.CreateTokenResponse(id=shown.id, token=token, record=shown)

    async def ListTokens(
        self, request: api.ListTokensRequest, context: object
    ) -> api.ListTokensResponse:
        page, position = Page(request, rules.NEWEST, request.user), tokens.c.policy_version
        query = select(tokens).where(tokens.c.revoke_time.is_(None), position < page.after)
        async with self._identities.database.transaction() as tx:
            if user := await rules.owner_listed(tx, request.user):
                query = query.where(tokens.c.user_name == user)
            rows = await tx.execute(query.order_by(position.desc()).limit(page.fetch))
        found, more = page.cut([Record(*row) for row in rows], lambda each: each.policy_version)
        return api.ListTokensResponse(tokens=[each.shown() for each in found], next_page_token=more)

    async def RevokeToken(self, request: api.RevokeTokenRequest, context: object) -> api.Token:
        # The message leaves out what was given, which may be the token itself.
        if not is_id(request.id):
            raise invalid("id", "must be a token's ID, as `skerry token list` shows it")
        named = select(tokens).where(tokens.c.id == request.id)
        if not (caller := current_user.get()).admin:
            named = named.where(tokens.c.user_name == caller.name)
        async with self._identities.change() as (tx, _):
            if not (rows := await tx.execute(named)):
                message = f"There is no token {request.id}. See `skerry token list`."
                raise ApiError(grpc.StatusCode.NOT_FOUND, "TOKEN_NOT_FOUND", message)
            if (record := Record(*rows[0])).revoke_time is None:
                record = record._replace(revoke_time=utc_now())
                tx.update(tokens, [{"id": record.id, "revoke_time": record.revoke_time}])
                await audit.note(tx, "", "token.revoke", record.id, f"of {record.user_name}")
        return record.shown()


async def issue_admin_token(identities: Identities) -> str:
    """The way back in for whoever runs the server, so at the limit it displaces the oldest."""
    oldest = select(users.c.name).where(users.c.admin).order_by(users.c.create_time).limit(1)
    async with identities.change() as (tx, version):
        ((user,),) = await tx.execute(oldest)
        now, held = utc_now(), await _records(tx, user)
        working = [each for each in held if not each.has_ended(now)]
        own = [each for each in working if not each.creator]
        if own and len(working) >= rules.MAX_TOKENS_PER_USER:
            await tx.execute(delete(tokens).where(tokens.c.id == own[-1].id))
        purpose, key_id = "issued on the server", await identities.current_key_id(tx)
        record = Record(new_id(), user, purpose, "", "", version, now, None, None, key_id)
        await _store(tx, record, held)
        return await _sign(identities, tx, record)


def _lifetime(request: api.CreateTokenRequest) -> timedelta | None:
    if not request.HasField("lifetime"):
        return None
    if not 1 <= request.lifetime.seconds <= MAX_LIFETIME.total_seconds():
        raise invalid("lifetime", "must be from a second to 100 years; leave it out for no expiry")
    return request.lifetime.ToTimedelta()


def _expiry(start: datetime, lifetime: timedelta | None) -> datetime | None:
    """Rounded up, as a token counts whole seconds."""
    if lifetime is None:
        return None
    return (start + lifetime + timedelta(microseconds=999_999)).replace(microsecond=0)


def _repeated(new: Record, lifetime: timedelta | None, held: list[Record]) -> Record | None:
    """The record that an earlier try of the same request made."""
    for old in held if new.request_id else ():
        if (old.creator, old.request_id) == (new.creator, new.request_id):
            expiry = _expiry(old.create_time, lifetime)
            if (old.description, old.expire_time) != (new.description, expiry):
                raise invalid("request_id", "was used for another token; use a new one")
            return old
    return None


async def _records(tx: Transaction, user: str) -> list[Record]:
    query = select(tokens).where(tokens.c.user_name == user)
    return [
        Record(*row) for row in await tx.execute(query.order_by(tokens.c.policy_version.desc()))
    ]


async def _store(tx: Transaction, record: Record, held: list[Record]) -> None:
    await tx.execute(insert(tokens).values(**record._asdict()))
    await audit.note(tx, "", "token.create", record.id, f"for {record.user_name}")
    ended = [{"id": each.id} for each in held if each.has_ended(record.create_time)]
    tx.delete(tokens, ended[ENDED_KEPT_PER_USER:])


async def _sign(identities: Identities, tx: Transaction, record: Record) -> str:
    if (key := await identities.signing_key(tx, record.key_id)) is None:
        raise invalid("request_id", "was used for a token whose key is retired; use a new one")
    issued = int(record.create_time.timestamp())
    expires = int(record.expire_time.timestamp()) if record.expire_time else None
    claims = Claims(record.id, record.user_name, record.policy_version, issued, expires)
    return sign_token(claims, record.key_id, key)
