"""Fleets' specs and the ways to their hosts. They hold keys, so they are stored encrypted."""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import select

from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.gateway.v1.internal_pb2 import HostAccess
from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.sealing import Sealer
from skerry_chassis.transaction import Transaction
from skerry_fleets.backends.protocol import HostKey
from skerry_fleets.model import Fleet, Instance
from skerry_fleets.tables import installation, sealed

_BY_OWNER = select(sealed).where(among(sealed.c.owner_id, "ids"))


@dataclass(frozen=True)
class Renter:
    """Who this installation is to providers, and to the machines that it rents."""

    installation: str
    public_key: str
    private_key: str = field(repr=False)
    seed: bytes = field(repr=False)

    def host_key(self, instance_id: str) -> HostKey:
        """Derived, so that every replica and every repeat of a create comes to the same."""
        secret = hmac.digest(self.seed, f"host key of {instance_id}".encode(), "sha256")
        return HostKey(*_halves(secret))


def _halves(secret: bytes) -> tuple[str, str]:
    # Slow to load, and of no use without a backend.
    from cryptography.hazmat.primitives import serialization as formats

    key = Ed25519PrivateKey.from_private_bytes(secret)
    public = key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
    private = key.private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
    )
    return public.decode(), private.decode()


class Vault:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database = database
        self._sealer = sealer
        self.digest = sealer.digest

    def keep_spec(self, tx: Transaction, fleet: Fleet, spec: FleetSpec) -> None:
        self._keep(tx, fleet.id, spec.SerializeToString())

    def keep_access(
        self, tx: Transaction, fleet: Fleet, instance: Instance, way: HostAccess
    ) -> None:
        label = f"{instance.name} in fleet {fleet.name}"
        access = HostAccess(instance_id=instance.id, label=label, version=instance.access_version)
        access.MergeFrom(way)
        self._keep(tx, instance.id, access.SerializeToString())

    async def spec(self, fleet: Fleet) -> FleetSpec | None:
        return next(map(FleetSpec.FromString, await self._open([fleet.id])), None)

    async def access(self, instances: Sequence[Instance]) -> list[HostAccess]:
        return [
            HostAccess.FromString(data) for data in await self._open([one.id for one in instances])
        ]

    async def renter(self) -> Renter:
        ((id_,),) = await self._database.execute(select(installation.c.id))
        # Of replicas that start together, the first one's key stands.
        candidate = self._sealer.seal(Ed25519PrivateKey.generate().private_bytes_raw(), id_)
        async with self._database.transaction() as tx:
            tx.insert_unknown(sealed, [{"owner_id": id_, "data": candidate}])
        (secret,) = await self._open([id_])
        return Renter(id_, *_halves(secret), seed=secret)

    def forget_spec(self, tx: Transaction, fleet_id: str) -> None:
        tx.delete(sealed, [{"owner_id": fleet_id}])

    def forget_access(self, tx: Transaction, instances: Sequence[Instance]) -> None:
        tx.delete(sealed, [{"owner_id": instance.id} for instance in instances])

    def _keep(self, tx: Transaction, owner_id: str, data: bytes) -> None:
        tx.upsert(sealed, [{"owner_id": owner_id, "data": self._sealer.seal(data, owner_id)}])

    async def _open(self, ids: Sequence[str]) -> list[bytes]:
        rows = await self._database.execute(_BY_OWNER, {"ids": ids})
        return [self._sealer.open(data, owner_id) for owner_id, data in rows]
