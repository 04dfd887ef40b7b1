"""The calls about users' SSH keys and the SSH front door."""

import os
from collections.abc import Iterable
from typing import Any

import grpc
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from sqlalchemy import delete, func, insert, select

from skerry.gateway.v1 import gateway_pb2 as api
from skerry.public_keys import DAMAGED, BadPublicKey, PublicKey, is_fingerprint, read_public_key
from skerry_chassis.callers import current_token_id, current_user
from skerry_chassis.errors import ApiError, invalid
from skerry_chassis.paging import Page
from skerry_chassis.times import to_timestamp, utc_now
from skerry_gateway.identity import audit, rules
from skerry_gateway.identity.identities import Identities
from skerry_gateway.identity.leases import KEY_HAS_LAPSED, drop_lapsed_keys, lease_key, renew_lease
from skerry_gateway.identity.tables import ssh_key_leases, ssh_keys

_lease = ssh_key_leases.alias("lease")  # KEY_HAS_LAPSED reads the table by itself.
_WORKING_KEYS = select(ssh_keys, _lease.c.token_id).outerjoin(_lease).where(~KEY_HAS_LAPSED)


class SshKeyCalls:
    _identities: Identities

    async def AddSshKey(self, request: api.AddSshKeyRequest, context: object) -> api.SshKey:
        user, key = rules.owner_named(request.user), _checked(request.public_key)
        same = _WORKING_KEYS.where(ssh_keys.c.fingerprint == key.fingerprint)
        # `skerry ssh` repeats this call often, and then nothing changes.
        if not (rows := await self._identities.database.execute(same)):
            await self._add(user, key)
            rows = await self._identities.database.execute(same)
        if not rows or (stored := _shown(rows[0])).user != user:
            message = "This key belongs to another user. Make your own with `ssh-keygen`."
            raise ApiError(grpc.StatusCode.ALREADY_EXISTS, "SSH_KEY_TAKEN", message)
        # A key that its owner adds again lasts as long as the token that they use now.
        token_id = current_token_id.get()
        if user == current_user.get().name and stored.token_id not in ("", token_id):
            async with self._identities.change() as (tx, _):
                await renew_lease(tx, key.fingerprint, token_id)
            stored.token_id = token_id
        return stored

    async def ListSshKeys(
        self, request: api.ListSshKeysRequest, context: object
    ) -> api.ListSshKeysResponse:
        page, position = Page(request, rules.NEWEST, request.user), ssh_keys.c.policy_version
        query = _WORKING_KEYS.where(position < page.after)
        async with self._identities.database.transaction() as tx:
            if user := await rules.owner_listed(tx, request.user):
                query = query.where(ssh_keys.c.user_name == user)
            rows = await tx.execute(query.order_by(position.desc()).limit(page.fetch))
        found, more = page.cut(rows, lambda row: row[4])
        return api.ListSshKeysResponse(ssh_keys=map(_shown, found), next_page_token=more)

    async def DeleteSshKey(
        self, request: api.DeleteSshKeyRequest, context: object
    ) -> api.DeleteSshKeyResponse:
        if not is_fingerprint(request.fingerprint):
            raise invalid("fingerprint", "must be one that `skerry ssh-key list` shows")
        removal = delete(ssh_keys).where(ssh_keys.c.fingerprint == request.fingerprint)
        if not (caller := current_user.get()).admin:
            removal = removal.where(ssh_keys.c.user_name == caller.name)
        async with self._identities.change() as (tx, _):
            if not (rows := await tx.execute(removal.returning(ssh_keys.c.user_name))):
                message = f"There is no key {request.fingerprint}. See `skerry ssh-key list`."
                raise ApiError(grpc.StatusCode.NOT_FOUND, "SSH_KEY_NOT_FOUND", message)
            await audit.note(tx, "", "ssh-key.delete", request.fingerprint, f"of {rows[0][0]}")
        return api.DeleteSshKeyResponse()

    async def GetSshAccess(
        self, request: api.GetSshAccessRequest, context: object
    ) -> api.SshAccess:
        if not (address := os.environ.get("SKERRY_SSH_LISTEN")):
            message = (
                "There is no SSH front door. An admin can set SKERRY_SSH_LISTEN on all gateways."
            )
            raise ApiError(grpc.StatusCode.FAILED_PRECONDITION, "SSH_DISABLED", message)
        private = serialization.load_ssh_private_key(await self._identities.host_key(), None)
        public = private.public_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        address = os.environ.get("SKERRY_SSH_ADDRESS") or address
        return api.SshAccess(address=address, host_key=public.decode())

    async def _add(self, user: str, key: PublicKey) -> None:
        keys = select(func.count()).select_from(ssh_keys)
        async with self._identities.change() as (tx, version):
            await rules.require_user(tx, user)
            await drop_lapsed_keys(tx)
            ((known,),) = await tx.execute(keys.where(ssh_keys.c.fingerprint == key.fingerprint))
            if known:
                return
            ((count,),) = await tx.execute(keys.where(ssh_keys.c.user_name == user))
            remedy = "Delete one with `skerry ssh-key delete`."
            rules.check_room(count, rules.MAX_KEYS_PER_USER, f"SSH keys of {user}", remedy)
            await tx.execute(
                insert(ssh_keys).values(
                    fingerprint=key.fingerprint,
                    user_name=user,
                    public_key=key.line,
                    comment=key.comment,
                    policy_version=version,
                    create_time=utc_now(),
                )
            )
            await lease_key(tx, key.fingerprint, user)
            await audit.note(tx, "", "ssh-key.add", key.fingerprint, f"for {user}")


def _checked(text: str) -> PublicKey:
    try:
        key = read_public_key(text)
        # The reader knows the layout. This knows the mathematics.
        serialization.load_ssh_public_key(key.line.encode())
    except BadPublicKey as error:
        raise invalid("public_key", str(error)) from None
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        raise invalid("public_key", DAMAGED) from None
    return key


def _shown(row: Iterable[Any]) -> api.SshKey:
    fingerprint, user, public_key, comment, _, created, token_id = row
    return api.SshKey(
        fingerprint=fingerprint,
        user=user,
        public_key=public_key,
        comment=comment,
        create_time=to_timestamp(created),
        token_id=token_id,
    )
