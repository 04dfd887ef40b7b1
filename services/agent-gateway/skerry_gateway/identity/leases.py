"""An SSH key that users register for themselves lasts as long as the token that they used."""

from sqlalchemy import delete, exists, func, insert, or_, update

from skerry_chassis.callers import current_token_id, current_user
from skerry_chassis.transaction import Transaction
from skerry_gateway.identity.tables import ssh_key_leases, ssh_keys, tokens

TOKEN_WORKS = tokens.c.revoke_time.is_(None) & or_(
    tokens.c.expire_time.is_(None), tokens.c.expire_time > func.now()
)
KEY_HAS_LAPSED = exists().where(
    ssh_key_leases.c.fingerprint == ssh_keys.c.fingerprint,
    ~exists().where(tokens.c.id == ssh_key_leases.c.token_id, TOKEN_WORKS),
)


async def lease_key(tx: Transaction, fingerprint: str, owner: str) -> None:
    """One that an admin registers for somebody else does not hang on the admin's token."""
    if owner == current_user.get().name:
        lease = {"fingerprint": fingerprint, "token_id": current_token_id.get()}
        await tx.execute(insert(ssh_key_leases).values(**lease))


async def renew_lease(tx: Transaction, fingerprint: str, token_id: str) -> None:
    lease = update(ssh_key_leases).where(ssh_key_leases.c.fingerprint == fingerprint)
    await tx.execute(lease.values(token_id=token_id))


async def drop_lapsed_keys(tx: Transaction) -> None:
    await tx.execute(delete(ssh_keys).where(KEY_HAS_LAPSED))
