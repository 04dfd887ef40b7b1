"""The policy that every service follows, and the installation's own keys."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from sqlalchemy import bindparam, func, insert, select, update

from skerry.common.v1.access_pb2 import ROLE_ADMIN
from skerry.gateway.v1.gateway_pb2 import User
from skerry.gateway.v1.internal_pb2 import Policy
from skerry.public_keys import fingerprint
from skerry_chassis.access import FIRST_ADMIN, FIRST_PROJECT
from skerry_chassis.database import Database
from skerry_chassis.followers import Followers
from skerry_chassis.ids import new_id
from skerry_chassis.sealing import Sealer
from skerry_chassis.times import to_timestamp, utc_now
from skerry_chassis.transaction import Transaction
from skerry_gateway.identity.leases import TOKEN_WORKS
from skerry_gateway.identity.tables import (
    installation,
    members,
    projects,
    signing_keys,
    ssh_key_leases,
    ssh_keys,
    tokens,
    users,
)

POLICY_TOPIC = "policy"

_HOLDER = (
    select(ssh_keys.c.user_name, tokens.c.id, tokens.c.expire_time)
    .select_from(ssh_keys.outerjoin(ssh_key_leases))
    .outerjoin(tokens, tokens.c.id == ssh_key_leases.c.token_id)
    .where(ssh_keys.c.fingerprint == bindparam("fingerprint"))
    .where(ssh_key_leases.c.token_id.is_(None) | (tokens.c.id.is_not(None) & TOKEN_WORKS))
)


@dataclass(frozen=True)
class KeyHolder:
    user: User
    # The token that the key lasts as long as, if there is one, and when that expires.
    token_id: str | None
    expire_time: datetime | None


class Identities:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self.database = database
        self._sealer = sealer
        self._policy = Policy()
        self._followers = Followers()

    async def bootstrap(self) -> None:
        """On the first start, make the first admin, project and keys."""
        async with self.database.transaction() as tx:
            await tx.execute(select(func.pg_advisory_xact_lock(func.hashtext("skerry:bootstrap"))))
            if not await tx.execute(select(installation.c.id)):
                first = {"create_time": utc_now(), "request_id": ""}
                await tx.execute(insert(users).values(name=FIRST_ADMIN, admin=True, **first))
                await tx.execute(insert(projects).values(name=FIRST_PROJECT, **first))
                await self._make_keys(tx)
                tx.announce([POLICY_TOPIC])
        # With the wrong encryption key, fail here and not at the first run.
        async with self.database.transaction() as tx:
            await self.signing_key(tx, await self.current_key_id(tx))

    @contextlib.asynccontextmanager
    async def change(self) -> AsyncIterator[tuple[Transaction, int]]:
        """A transaction, one at a time, and its policy's version. Ends once that is in force."""
        counter = installation.c.policy_version
        async with self.database.transaction() as tx:
            bump = update(installation).values(policy_version=counter + 1).returning(counter)
            ((version,),) = await tx.execute(bump)
            yield tx, version
            tx.announce([POLICY_TOPIC])
        await self._followers.wait_for(version)

    async def policy(self) -> Policy:
        """The present policy, which callers share and must not alter."""
        ((version,),) = await self.database.execute(select(installation.c.policy_version))
        if version == self._policy.version:
            return self._policy
        async with self.database.transaction() as tx:
            # The lock holds changes back, so that all the tables are read at one version.
            counter = select(installation.c.policy_version).with_for_update(read=True)
            ((version,),) = await tx.execute(counter)
            if version != self._policy.version:
                self._policy = await _read_policy(tx, version)
            return self._policy

    async def policies(self) -> AsyncGenerator[Policy, None]:
        """The policy now, and after each change, which waits until the next one is asked for."""
        adopted = 0
        with (
            self._followers.following() as reached,
            self.database.signals.subscribe(POLICY_TOPIC) as changes,
        ):
            while True:
                if (policy := await self.policy()).version != adopted:
                    yield policy
                    reached(adopted := policy.version)
                await changes.wait()

    async def holder_of_key(self, public_key: bytes) -> KeyHolder | None:
        """Who may log in with a key, given in SSH's wire format."""
        values = {"fingerprint": fingerprint(public_key)}
        for name, *lease in await self.database.execute(_HOLDER, values):
            everybody = (await self.policy()).users
            return next((KeyHolder(user, *lease) for user in everybody if user.name == name), None)
        return None

    async def host_key(self) -> bytes:
        """The SSH front door's private key, in OpenSSH's form."""
        ((owner, _, sealed),) = await self.database.execute(select(installation))
        return self._sealer.open(sealed, owner)

    async def current_key_id(self, tx: Transaction) -> str:
        newest = select(signing_keys.c.id).order_by(signing_keys.c.create_time.desc()).limit(1)
        ((key_id,),) = await tx.execute(newest)
        return str(key_id)

    async def signing_key(self, tx: Transaction, key_id: str) -> Ed25519PrivateKey | None:
        """None once it is retired."""
        named = select(signing_keys.c.sealed_private_key).where(signing_keys.c.id == key_id)
        for (sealed,) in await tx.execute(named):
            return Ed25519PrivateKey.from_private_bytes(self._sealer.open(sealed, key_id))
        return None

    async def add_signing_key(self, tx: Transaction, now: datetime, request_id: str = "") -> str:
        key_id, key = new_id(), Ed25519PrivateKey.generate()
        await tx.execute(
            insert(signing_keys).values(
                id=key_id,
                public_key=key.public_key().public_bytes_raw(),
                sealed_private_key=self._sealer.seal(key.private_bytes_raw(), key_id),
                create_time=now,
                request_id=request_id,
            )
        )
        return key_id

    async def _make_keys(self, tx: Transaction) -> None:
        await self.add_signing_key(tx, utc_now())
        host_key = Ed25519PrivateKey.generate().private_bytes(
            Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()
        )
        owner = new_id()
        await tx.execute(
            insert(installation).values(
                id=owner, policy_version=1, sealed_host_key=self._sealer.seal(host_key, owner)
            )
        )


async def _read_policy(tx: Transaction, version: int) -> Policy:
    policy = Policy(version=version)
    for key_id, public_key, *_ in await tx.execute(select(signing_keys)):
        policy.public_keys[key_id] = public_key
    policy.projects.extend(sorted(name for (name,) in await tx.execute(select(projects.c.name))))
    by_name = {
        name: policy.users.add(name=name, admin=admin, create_time=to_timestamp(created))
        for name, admin, created, _ in sorted(map(tuple, await tx.execute(select(users))))
    }
    for project, name, role, _ in await tx.execute(select(members)):
        by_name[name].roles[project] = role
    for user in policy.users:
        if user.admin:
            user.roles.update(dict.fromkeys(policy.projects, ROLE_ADMIN))
    unrevoked = select(tokens.c.id).where(tokens.c.revoke_time.is_(None)).order_by(tokens.c.id)
    policy.token_ids.extend(token_id for (token_id,) in await tx.execute(unrevoked))
    return policy
