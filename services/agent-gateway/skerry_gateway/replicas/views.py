"""Pooling what each gateway's Envoy has made of the routes, and telling runs of the sum."""

import time
from collections import defaultdict
from typing import NoReturn

from sqlalchemy import delete, select

from skerry.gateway.v1.routes_pb2 import TrafficReport, TrafficReports
from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.feed import Feed
from skerry_chassis.outages import keep_running
from skerry_chassis.work import Batch, Item, Worker
from skerry_gateway.replicas.lease import Lease
from skerry_gateway.tables import route_views, routes
from skerry_gateway.traffic import reports
from skerry_gateway.traffic.routing import Routing

QUEUE = "traffic"
VIEWS_PER_BATCH = 50
# In place of a gateway's address: the view that runs has been told.
TOLD = ""

_READ = select(route_views).where(among(route_views.c.run_id, "ids"))
_ROUTES = select(routes.c.run_id).where(among(routes.c.run_id, "ids"))
_FORGET = delete(route_views).where(among(route_views.c.run_id, "ids"))


class Views:
    def __init__(
        self, database: Database, lease: Lease, routing: Routing, feed: Feed[TrafficReports]
    ) -> None:
        self._database = database
        self._lease = lease
        self._routing = routing
        self._feed = feed
        self._routers = lease.sharing.routers
        self._loss_time: float | None = None
        lease.on_change(self._note_routers)

    async def share_own(self) -> NoReturn:
        await keep_running("sharing routes' standing", self._share_own)

    async def tell_runs(self) -> NoReturn:
        is_heard = self._feed.has_consumer
        await Worker(self._database, QUEUE, self.tell, VIEWS_PER_BATCH, only_while=is_heard).run()

    def _note_routers(self) -> None:
        routers = self._lease.sharing.routers
        if self._routers - routers:
            self._loss_time = time.monotonic()
        self._routers = routers
        self._mark_all()

    def _mark_all(self) -> None:
        for run_id in self._routing.services:
            self._routing.unreported.add(run_id)

    async def _share_own(self) -> NoReturn:
        self._mark_all()
        services, address = self._routing.services, self._lease.address
        while True:
            run_ids = await self._routing.unreported.take(VIEWS_PER_BATCH)
            async with self._database.transaction() as tx:
                tx.upsert(
                    route_views,
                    [_row(address, services[one].view()) for one in run_ids if one in services],
                )
                for run_id in run_ids:
                    tx.wake(QUEUE, run_id)

    async def tell(self, batch: Batch) -> None:
        present = {key for (key,) in await self._database.execute(_ROUTES, {"ids": batch.keys})}
        if ended := [key for key in batch.keys if key not in present]:
            await self._database.execute(_FORGET, {"ids": ended})
        items = [item for item in batch.items if item.key in present]
        if not items:
            return
        if not self._routers:  # No Envoy is up, or this gateway's own lease has lapsed.
            for item in items:
                item.retry()
            return
        stored: dict[str, dict[str, TrafficReport]] = defaultdict(dict)
        for run_id, address, packed in await self._database.execute(_READ, {"ids": batch.keys}):
            stored[run_id][address] = TrafficReport.FromString(packed)
        pairs = [self._pool(item, stored[item.key]) for item in items]
        # If the acknowledgement is lost, nobody knows which of the two standings runs has.
        async with self._database.transaction() as tx:
            certain = [(reports.unchanged(view, told), told) for view, told in pairs]
            tx.upsert(route_views, [_row(TOLD, one) for one, told in certain if one != told])
        await self._feed.deliver(TrafficReports(reports=[reports.news(*pair) for pair in pairs]))
        async with batch.transaction() as tx:
            tx.upsert(route_views, [_row(TOLD, view) for view, told in pairs if view != told])

    def _pool(
        self, item: Item, stored: dict[str, TrafficReport]
    ) -> tuple[TrafficReport, TrafficReport]:
        """All Envoys' view, and the one that runs has."""
        empty = TrafficReport(run_id=item.key)
        told = stored.get(TOLD, empty)
        view = reports.merged([stored.get(one, empty) for one in sorted(self._routers)], told)
        if self._loss_time and view.HasField("load") and item.key in self._routing.services:
            # The load that a lost Envoy had takes a window to show at the others.
            window = self._routing.services[item.key].route.window_seconds
            if (left := self._loss_time + window - time.monotonic()) > 0:
                view.load.partial = True
                item.revisit(left)
        return view, told


def _row(address: str, view: TrafficReport) -> dict[str, object]:
    return {"run_id": view.run_id, "address": address, "packed_view": view.SerializeToString()}
