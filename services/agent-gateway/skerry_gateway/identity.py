"""Users, projects and the keys that sign tokens."""

from collections.abc import AsyncIterator

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import func, insert, select

from skerry.common.v1.access_pb2 import Role
from skerry.gateway.v1.internal_pb2 import Policy
from skerry_chassis.access import FIRST_ADMIN, FIRST_PROJECT
from skerry_chassis.database import Database
from skerry_chassis.ids import new_id
from skerry_chassis.sealing import Sealer
from skerry_chassis.times import utc_now
from skerry_chassis.tokens import sign_token
from skerry_gateway.identity_tables import projects, signing_keys, users

POLICY_TOPIC = "policy"


class Identities:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database = database
        self._sealer = sealer

    async def bootstrap(self) -> None:
        """On the first start, make the first admin, project and key."""
        async with self._database.transaction() as tx:
            await tx.execute(select(func.pg_advisory_xact_lock(func.hashtext("skerry:bootstrap"))))
            if not await tx.execute(select(signing_keys.c.id)):
                now, key_id, key = utc_now(), new_id(), Ed25519PrivateKey.generate()
                await tx.execute(
                    insert(users).values(name=FIRST_ADMIN, admin=True, create_time=now)
                )
                await tx.execute(insert(projects).values(name=FIRST_PROJECT, create_time=now))
                await tx.execute(
                    insert(signing_keys).values(
                        id=key_id,
                        public_key=key.public_key().public_bytes_raw(),
                        sealed_private_key=self._sealer.seal(key.private_bytes_raw(), key_id),
                        create_time=now,
                    )
                )
                tx.announce([POLICY_TOPIC])
        # With the wrong encryption key, fail here and not at the first run.
        await self._signing_key()

    async def policy(self) -> Policy:
        policy = Policy()
        async with self._database.transaction() as tx:
            for key_id, public_key, *_ in await tx.execute(select(signing_keys)):
                policy.public_keys[key_id] = public_key
            for name, *_ in await tx.execute(select(projects).order_by(projects.c.name)):
                policy.projects.append(name)
            for name, admin, *_ in await tx.execute(select(users).order_by(users.c.name)):
                roles = dict.fromkeys(policy.projects if admin else (), Role.ROLE_ADMIN)
                policy.users.add(name=name, admin=admin, roles=roles)
        return policy

    async def policies(self) -> AsyncIterator[Policy]:
        """The policy now, and after each change."""
        with self._database.signals.subscribe(POLICY_TOPIC) as changes:
            sent = None
            while True:
                if (policy := await self.policy()) != sent:
                    yield (sent := policy)
                await changes.wait()

    async def issue_token(self, user: str) -> str:
        return sign_token(user, *await self._signing_key(), utc_now())

    async def _signing_key(self) -> tuple[str, Ed25519PrivateKey]:
        newest = select(signing_keys).order_by(signing_keys.c.create_time.desc()).limit(1)
        ((key_id, _, sealed, _),) = await self._database.execute(newest)
        return key_id, Ed25519PrivateKey.from_private_bytes(self._sealer.open(sealed, key_id))
