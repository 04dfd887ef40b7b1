"""The routes that the gateway stores, so that it can start without runs."""

from collections.abc import Iterable

from sqlalchemy import select

from skerry.gateway.v1.routes_pb2 import Route
from skerry_chassis.database import Database
from skerry_gateway.tables import routes


class RouteStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self) -> list[Route]:
        rows = await self._database.execute(select(routes.c.packed_route))
        return [Route.FromString(packed) for (packed,) in rows]

    async def save(self, changed: Iterable[Route]) -> None:
        rows = [{"run_id": one.run_id, "packed_route": one.SerializeToString()} for one in changed]
        async with self._database.transaction() as tx:
            tx.upsert(routes, rows)

    async def forget(self, run_ids: Iterable[str]) -> None:
        async with self._database.transaction() as tx:
            tx.delete(routes, [{"run_id": run_id} for run_id in run_ids])
