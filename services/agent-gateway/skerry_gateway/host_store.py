"""What the gateway stores about hosts, so that it can start without fleets."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import bindparam, delete, select

from skerry.gateway.v1.internal_pb2 import HostAccess, SshLogin
from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.sealing import Sealer
from skerry_chassis.statements import Row
from skerry_gateway.mirror import Mirror
from skerry_gateway.tables import host_keys, host_owner, hosts

TOPIC = "hosts"

_DELETE = delete(hosts).where(among(hosts.c.instance_id, "ids"))
_KEYS = select(host_keys.c.server, host_keys.c.public_key).where(
    host_keys.c.instance_id == bindparam("id")
)


class Stage(StrEnum):
    KEPT = "kept"
    LEAVING = "leaving"
    REMOVED = "removed"


@dataclass(frozen=True)
class Host:
    access: HostAccess
    stage: Stage = Stage.KEPT


def server_name(role: str, login: SshLogin) -> str:
    """What its key is pinned under, and what messages call it."""
    return f"{role} {login.hostname}:{login.port or 22}"


class HostKeys:
    """The keys that one instance's servers showed at first contact."""

    def __init__(self, database: Database, instance_id: str) -> None:
        self._database = database
        self._instance_id = instance_id
        self.pinned: dict[str, bytes] = {}

    def get(self, server: str) -> bytes | None:
        return self.pinned.get(server)

    async def pin(self, server: str, public_key: bytes) -> bytes:
        """Returns the key that stands, which is the first ever stored."""
        if server not in self.pinned:
            row = {"instance_id": self._instance_id, "server": server, "public_key": public_key}
            async with self._database.transaction() as tx:
                tx.insert_unknown(host_keys, [row])
            await self.reload()
        return self.pinned[server]

    async def reload(self) -> None:
        rows = await self._database.execute(_KEYS, {"id": self._instance_id})
        self.pinned = {name: key for name, key in rows}  # noqa: C416


class HostStore:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database = database
        self._sealer = sealer
        self._keys: dict[str, HostKeys] = {}
        self._mirror = Mirror(database, hosts, self._host)

    async def installation_id(self) -> str:
        ((id_,),) = await self._database.execute(select(host_owner))
        return str(id_)

    async def load(self) -> list[Host]:
        for instance_id, server, public_key in await self._database.execute(select(host_keys)):
            self.keys_of(instance_id).pinned[server] = public_key
        return (await self.news())[0]

    async def news(self) -> tuple[list[Host], Set[str]]:
        """The hosts that were saved since the last call, and the IDs of all."""
        changed, present = await self._mirror.news()
        self._keys = {key: one for key, one in self._keys.items() if key in present}
        return changed, present

    async def save(self, changed: Iterable[Host], gone: Sequence[str] = ()) -> None:
        async with self._database.transaction() as tx:
            tx.upsert(hosts, [self._row(host) for host in changed])
            if gone:
                await tx.execute(_DELETE, {"ids": list(gone)})
            tx.announce([TOPIC])
        for instance_id in gone:
            self._keys.pop(instance_id, None)

    async def note_removal(self, instance_id: str) -> None:
        """An update, since another replica may just have deleted the row."""
        async with self._database.transaction() as tx:
            tx.update(hosts, [{"instance_id": instance_id, "stage": Stage.REMOVED.value}])
            tx.announce([TOPIC])

    def keys_of(self, instance_id: str) -> HostKeys:
        return self._keys.setdefault(instance_id, HostKeys(self._database, instance_id))

    def _host(self, row: Row) -> Host:
        instance_id, sealed, stage = row
        return Host(HostAccess.FromString(self._sealer.open(sealed, instance_id)), Stage(stage))

    def _row(self, host: Host) -> dict[str, object]:
        instance_id = host.access.instance_id
        return {
            "instance_id": instance_id,
            "sealed_access": self._sealer.seal(host.access.SerializeToString(), instance_id),
            "stage": host.stage.value,
        }
