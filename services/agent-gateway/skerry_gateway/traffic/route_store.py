"""The routes that the gateway stores, so that it can start without runs."""

from collections.abc import Iterable, Set

from skerry.gateway.v1.routes_pb2 import Route
from skerry_chassis.database import Database
from skerry_gateway.mirror import Mirror
from skerry_gateway.tables import routes

TOPIC = "routes"


class RouteStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._mirror = Mirror(database, routes, lambda row: Route.FromString(row[1]))

    async def news(self) -> tuple[list[Route], Set[str]]:
        """The routes that were saved since the last call, and the runs of all."""
        return await self._mirror.news()

    async def save(self, changed: Iterable[Route]) -> None:
        rows = [{"run_id": one.run_id, "packed_route": one.SerializeToString()} for one in changed]
        async with self._database.transaction() as tx:
            tx.upsert(routes, rows)
            tx.announce([TOPIC] if rows else [])

    async def forget(self, run_ids: Iterable[str]) -> None:
        async with self._database.transaction() as tx:
            tx.delete(routes, [{"run_id": run_id} for run_id in run_ids])
