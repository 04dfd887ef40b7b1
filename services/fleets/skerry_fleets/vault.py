"""Fleets' specs and the ways to their hosts. They hold keys, so they are stored encrypted."""

from collections.abc import Sequence

from sqlalchemy import select

from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.gateway.v1.internal_pb2 import HostAccess
from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.sealing import Sealer
from skerry_chassis.transaction import Transaction
from skerry_fleets.model import Fleet, Instance
from skerry_fleets.tables import sealed

_BY_OWNER = select(sealed).where(among(sealed.c.owner_id, "ids"))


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

    def forget_spec(self, tx: Transaction, fleet_id: str) -> None:
        tx.delete(sealed, [{"owner_id": fleet_id}])

    def forget_access(self, tx: Transaction, instances: Sequence[Instance]) -> None:
        tx.delete(sealed, [{"owner_id": instance.id} for instance in instances])

    def _keep(self, tx: Transaction, owner_id: str, data: bytes) -> None:
        tx.upsert(sealed, [{"owner_id": owner_id, "data": self._sealer.seal(data, owner_id)}])

    async def _open(self, ids: Sequence[str]) -> list[bytes]:
        rows = await self._database.execute(_BY_OWNER, {"ids": ids})
        return [self._sealer.open(data, owner_id) for owner_id, data in rows]
