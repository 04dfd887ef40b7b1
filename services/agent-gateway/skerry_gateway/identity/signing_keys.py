"""The calls about the keys that tokens are signed with."""

from datetime import timedelta

import grpc
from sqlalchemy import delete, func, select, update

from skerry.gateway.v1 import gateway_pb2 as api
from skerry_chassis.callers import current_token_id
from skerry_chassis.errors import ApiError, invalid
from skerry_chassis.ids import is_id
from skerry_chassis.times import from_timestamp, to_timestamp, utc_now
from skerry_chassis.transaction import Transaction
from skerry_gateway.identity import audit, rules
from skerry_gateway.identity.identities import Identities
from skerry_gateway.identity.leases import TOKEN_WORKS
from skerry_gateway.identity.tables import signing_keys, tokens

MAX_SIGNING_KEYS = 10


class SigningKeyCalls:
    _identities: Identities

    async def RotateSigningKey(
        self, request: api.RotateSigningKeyRequest, context: object
    ) -> api.SigningKey:
        rules.check_line("request_id", request.request_id, rules.MAX_REQUEST_ID)
        earlier = select(signing_keys.c.id).where(signing_keys.c.request_id == request.request_id)
        async with self._identities.change() as (tx, _):
            if request.request_id and (rows := await tx.execute(earlier)):
                ((key_id,),) = rows
            else:
                keys, remedy = await _keys(tx), "Retire one with `skerry key retire`."
                rules.check_room(len(keys), MAX_SIGNING_KEYS, "signing keys", remedy)
                # The newest signs, whichever replica's clock is ahead.
                after = from_timestamp(keys[0].create_time) + timedelta(microseconds=1)
                key_id = await self._identities.add_signing_key(
                    tx, max(utc_now(), after), request.request_id
                )
                await audit.note(tx, "", "signing-key.rotate", key_id)
            return next(key for key in await _keys(tx) if key.id == key_id)

    async def ListSigningKeys(
        self, request: api.ListSigningKeysRequest, context: object
    ) -> api.ListSigningKeysResponse:
        async with self._identities.database.transaction() as tx:
            return api.ListSigningKeysResponse(signing_keys=await _keys(tx))

    async def RetireSigningKey(
        self, request: api.RetireSigningKeyRequest, context: object
    ) -> api.RetireSigningKeyResponse:
        if not is_id(request.id):
            raise invalid("id", "must be a signing key's ID, as `skerry key list` shows it")
        async with self._identities.change() as (tx, _):
            key = _retirable(await _keys(tx), request.id)
            signed = update(tokens).where(tokens.c.key_id == key.id, tokens.c.revoke_time.is_(None))
            await tx.execute(signed.values(revoke_time=func.now()))
            await tx.execute(delete(signing_keys).where(signing_keys.c.id == key.id))
            detail = f"working tokens that ended with it: {key.token_count}"
            await audit.note(tx, "", "signing-key.retire", key.id, detail)
        return api.RetireSigningKeyResponse(ended_token_count=key.token_count)


def _retirable(keys: list[api.SigningKey], key_id: str) -> api.SigningKey:
    key = next((key for key in keys if key.id == key_id), None)
    if key is None:
        message = f"There is no signing key {key_id}. See `skerry key list`."
        raise ApiError(grpc.StatusCode.NOT_FOUND, "SIGNING_KEY_NOT_FOUND", message)
    if key.current:
        message = "This key signs new tokens. First run `skerry key rotate signing`."
    elif key.signed_caller:
        message = "This key signed your own token. Run `skerry token create`, and use the new one."
    else:
        return key
    raise ApiError(grpc.StatusCode.FAILED_PRECONDITION, "SIGNING_KEY_IN_USE", message)


async def _keys(tx: Transaction) -> list[api.SigningKey]:
    signed = select(tokens.c.key_id, func.count()).where(TOKEN_WORKS).group_by(tokens.c.key_id)
    counts = {row[0]: row[1] for row in await tx.execute(signed)}
    own = await tx.execute(select(tokens.c.key_id).where(tokens.c.id == current_token_id.get()))
    created = signing_keys.c.create_time
    rows = await tx.execute(select(signing_keys.c.id, created).order_by(created.desc()))
    return [
        api.SigningKey(
            id=key_id,
            create_time=to_timestamp(create_time),
            current=position == 0,
            token_count=counts.get(key_id, 0),
            signed_caller=[key_id] in own,
        )
        for position, (key_id, create_time) in enumerate(rows)
    ]
