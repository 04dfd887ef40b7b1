"""Projects' secrets, encrypted at rest."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, delete, select

from skerry_chassis import audit
from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.sealing import Sealer
from skerry_runs.tables import secrets

_OF_PROJECT = secrets.c.project == bindparam("project")
_PAGE = (
    select(secrets.c.project, secrets.c.name, secrets.c.user_name, secrets.c.update_time)
    .where(_OF_PROJECT, secrets.c.name > bindparam("after"))
    .order_by(secrets.c.name)
    .limit(bindparam("size"))
)
_NAMES = select(secrets.c.name).where(_OF_PROJECT, among(secrets.c.name, "names"))
_VALUES = _NAMES.add_columns(secrets.c.sealed_value)
_DELETE = (
    delete(secrets).where(_OF_PROJECT, secrets.c.name == bindparam("key")).returning(secrets.c.name)
)


@dataclass(frozen=True)
class Secret:
    project: str
    name: str
    user_name: str
    update_time: datetime


class SecretStore:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database = database
        self._sealer = sealer

    async def put(self, secret: Secret, value: str) -> None:
        sealed = self._sealer.seal(value.encode(), _owner(secret.project, secret.name))
        async with self._database.transaction() as tx:
            tx.upsert(secrets, [{**vars(secret), "sealed_value": sealed}])
            audit.note(tx, secret.project, "secret.set", secret.name)

    async def page(self, project: str, after: str, size: int) -> list[Secret]:
        rows = await self._database.execute(
            _PAGE, {"project": project, "after": after, "size": size}
        )
        return [Secret(*row) for row in rows]

    async def delete(self, project: str, name: str) -> bool:
        async with self._database.transaction() as tx:
            if deleted := await tx.execute(_DELETE, {"project": project, "key": name}):
                audit.note(tx, project, "secret.delete", name)
        return bool(deleted)

    async def missing(self, project: str, names: Collection[str]) -> list[str]:
        if not names:
            return []
        rows = await self._database.execute(_NAMES, {"project": project, "names": list(names)})
        return sorted(set(names) - {name for (name,) in rows})

    async def values(self, project: str, names: Collection[str]) -> dict[str, str]:
        """The values of those that exist."""
        if not names:
            return {}
        rows = await self._database.execute(_VALUES, {"project": project, "names": list(names)})
        return {
            name: self._sealer.open(sealed, _owner(project, name)).decode() for name, sealed in rows
        }


def _owner(project: str, name: str) -> str:
    return f"secret/{project}/{name}"
