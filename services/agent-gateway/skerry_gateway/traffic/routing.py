"""Keeping Envoy's configuration in step with the routes, the policy and the tunnels."""

import asyncio
import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final, NoReturn

from skerry.gateway.v1.internal_pb2 import Policy
from skerry.gateway.v1.routes_pb2 import Route
from skerry_chassis.data_plane import ROUTE_TABLE, SIGNATURE_FILTER
from skerry_chassis.outages import report
from skerry_gateway.backlog import Backlog
from skerry_gateway.links import Links
from skerry_gateway.traffic import guards
from skerry_gateway.traffic.clusters import Target, cluster_name, without_repeats
from skerry_gateway.traffic.destination import Destination
from skerry_gateway.traffic.discovery import CLUSTERS, ENDPOINTS, FILTERS, ROUTES
from skerry_gateway.traffic.holder import Holder
from skerry_gateway.traffic.route_store import RouteStore
from skerry_gateway.traffic.tunnels import Tunnels
from skerry_gateway.traffic.xds import Xds, import_packing
from skerry_gateway.transport import printable

POLICY_SECONDS: Final = 1.5
ENDED_REMEMBERED: Final = 1000
# Any change to a service has all of its endpoints sent again, so those to a large one pile up.
MANY_REPLICAS: Final = 200
REST_SECONDS_PER_REPLICA: Final = 50e-6


class Routing:
    def __init__(self, store: RouteStore, links: Links, folder: Path, domain: str) -> None:
        self.services: dict[str, Destination] = {}
        self.unreported = Backlog()
        self.has_changed = asyncio.Event()  # For those who watch Envoy's figures.
        self._has_work = asyncio.Event()
        self.xds = Xds(self._has_work.set)
        self.tunnels = Tunnels(folder, links, self._note_tunnel)
        self._store = store
        self._folder = folder
        self._domain = domain
        self._policy = Policy()
        self._stale: set[str] = set()
        self._is_table_stale = True
        self._table_is_in_force = asyncio.Event()
        self._table_is_in_force.set()
        self._ended: deque[str] = deque(maxlen=ENDED_REMEMBERED)
        self._updating = asyncio.Lock()

    async def load(self, policy: Policy) -> None:
        self._policy = policy
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._follow((await self._store.news())[0])
        await self.tunnels.adopt(self._ports())

    async def update(self, routes: Iterable[Route]) -> None:
        async with self._updating:
            newer = [route for route in routes if self._is_newer(route)]
            await self._store.save(newer)
            self._follow(newer)
            self.tunnels.want(self._ports())

    async def catch_up(self) -> None:
        """Learn what other replicas have been told. A route that one has forgotten has ended."""
        async with self._updating:
            changed, present = await self._store.news()
            changed += [
                Route(run_id=run_id, version=one.route.version + 1, removed=True)
                for run_id, one in self.services.items()
                if run_id not in present and not one.route.removed
            ]
            if newer := [route for route in changed if self._is_newer(route)]:
                self._follow(newer)
                self.tunnels.want(self._ports())

    async def adopt(self, policy: Policy) -> None:
        """Return once Envoy goes by it, so that a revoked token is refused from then on."""
        if policy.version > self._policy.version:
            self._policy = policy
            self._mark_table()
        if self.services:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLICY_SECONDS):
                    await self._table_is_in_force.wait()

    @property
    def is_settled(self) -> bool:
        """Whether Envoy has taken every route, or said that it will not."""
        return not self.services or self._table_is_in_force.is_set() or bool(self.xds.refusal)

    @property
    def is_warm(self) -> bool:
        """Whether Envoy can send each service's requests wherever they can be sent."""
        is_packed = not self._is_table_stale and ROUTE_TABLE in self.xds.wanted[ROUTES]
        has_table = is_packed and self.xds.is_in_force(ROUTES, ROUTE_TABLE)
        are_in_force = has_table and all(map(self.is_in_force, self.services))
        return are_in_force and self.tunnels.have_all_been_tried

    def is_in_force(self, run_id: str) -> bool:
        """Whether Envoy has the service's endpoints as its route now states them."""
        return run_id not in self._stale and self.xds.is_in_force(ENDPOINTS, cluster_name(run_id))

    async def run(self, *, is_eager: bool) -> NoReturn:
        """A replica is eager: its Envoy may have routes that ended while it was down."""
        while not (self.services or is_eager):
            await self._has_work.wait()
            self._has_work.clear()
        await import_packing()
        from skerry_gateway.traffic.route_table import RouteTable

        self._table = RouteTable(self._domain)
        while True:
            self._has_work.clear()
            replicas = sum(len(self.services[run_id].route.endpoints) for run_id in self._stale)
            await self._publish()
            await self._take_stock()
            if replicas >= MANY_REPLICAS:
                await asyncio.sleep(replicas * REST_SECONDS_PER_REPLICA)
            await self._has_work.wait()

    def _is_newer(self, route: Route) -> bool:
        known = self.services.get(route.run_id)
        return route.version > known.route.version if known else route.run_id not in self._ended

    def _follow(self, routes: Sequence[Route]) -> None:
        for route in routes:
            known = self.services.get(route.run_id)
            if known is None or known.route.rules != route.rules:
                self._mark_table()
            self.services.setdefault(route.run_id, Destination(route)).follow(route)
            self._stale.add(route.run_id)
            if route.window_seconds:  # What the load means may have changed.
                self.unreported.add(route.run_id)
        self._has_work.set()

    def _mark_table(self) -> None:
        self._is_table_stale = True
        self._table_is_in_force.clear()
        self._has_work.set()

    def _note_tunnel(self, instance_id: str) -> None:
        for run_id, service in self.services.items():
            if instance_id in service.hosts:
                self._stale.add(run_id)
                self._has_work.set()

    def _note_request(self, service: Destination) -> None:
        now = time.monotonic()
        service.window.touch(now)
        if not (service.load and service.load.in_use) and service.route.window_seconds:
            service.load = service.window.load(now, service.route.window_seconds)
            self.unreported.add(service.route.run_id)

    def _ports(self) -> dict[str, dict[str, int]]:
        ports: dict[str, dict[str, int]] = defaultdict(dict)
        for service in self.services.values():
            for one in service.route.endpoints:
                ports[one.instance_id][one.attempt_id] = one.port
        return ports

    async def _publish(self) -> None:
        from skerry_gateway.traffic import packing

        while lacking := [
            one for one in self.services.values() if one.route.holds and not one.holder
        ]:
            for service in lacking:
                path = self._folder / f"{service.route.run_id}.sock"
                service.holder = Holder(path, partial(self._note_request, service))
                await service.holder.open()
        wanted = self.xds.wanted
        for run_id in self._stale:
            service, name = self.services[run_id], cluster_name(run_id)
            targets = without_repeats(self._targets(service))
            if service.route.removed:
                wanted[CLUSTERS].pop(name, None)
                wanted[ENDPOINTS].pop(name, None)
            else:
                wanted[CLUSTERS][name] = wanted[CLUSTERS].get(name) or packing.cluster(run_id)
                wanted[ENDPOINTS][name] = packing.assignment(run_id, targets)
        self._stale.clear()
        if self._is_table_stale:
            await self._pack_table()
        self.xds.publish()

    async def _pack_table(self) -> None:
        from skerry_gateway.traffic import packing

        self._is_table_stale, policy = False, self._policy
        live = [one.route for one in self.services.values() if not one.route.removed]
        try:
            table = await asyncio.to_thread(self._table.packed, live, policy)
        except BaseException:
            self._is_table_stale = True
            raise
        self.xds.wanted[FILTERS][SIGNATURE_FILTER] = packing.extension(
            guards.signature_check(policy)
        )
        self.xds.wanted[ROUTES][ROUTE_TABLE] = table

    def _targets(self, service: Destination) -> Iterator[Target]:
        """A replica stays listed until it is stopped, so that Envoy goes on counting for it."""
        route, tunnels = service.route, self.tunnels
        ready = [
            e for e in route.endpoints if e.ready and tunnels.is_open(e.instance_id, e.attempt_id)
        ]
        service.offered = {one.attempt_id for one in ready}
        targets = [
            Target(
                tunnels.address(e.instance_id, e.attempt_id, e.port),
                e.attempt_id in service.offered,
                e.model,
            )
            for e in route.endpoints
        ]
        yield from targets
        if service.holder:
            addresses = [one.address for one in targets if one.takes_requests]
            service.holder.release_to(addresses, keeps_holding=route.holds)
            model = route.rules.models[-1].key if route.rules.models else ""
            yield Target(str(service.holder.path), route.holds and not ready, model)

    async def _take_stock(self) -> None:
        """Note what has come into force."""
        is_current = not self._is_table_stale and self.xds.is_in_force(ROUTES, ROUTE_TABLE)
        if is_current:
            self._table_is_in_force.set()
        refusal = (
            self.xds.refusal and f"Envoy refused an update: {printable(self.xds.refusal, 300)}"
        )
        for run_id, service in self.services.items():
            problem = refusal or self._tunnel_problem(service)
            # A change to the table that is not its own does not hold it up.
            has_rules = is_current or service.live_digest == service.route.rules.digest
            is_news = has_rules and self.is_in_force(run_id) and service.note_in_force()
            if is_news or problem != service.problem:
                service.problem = problem
                self.unreported.add(run_id)
        self.has_changed.set()
        if is_current and (
            ended := [key for key, one in self.services.items() if one.route.removed]
        ):
            await self._forget(ended)

    def _tunnel_problem(self, service: Destination) -> str:
        for instance_id in service.hosts:
            if problem := self.tunnels.problem(instance_id):
                return f"Requests cannot reach a replica's host. {problem}"
        return ""

    async def _forget(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            self._ended.append(run_id)
            self.unreported.add(run_id)  # So that other replicas' views of it go too.
            if holder := self.services.pop(run_id).holder:
                holder.close()
        try:
            await self._store.forget(run_ids)
        except Exception as error:  # The next gateway will.
            report("forgetting routes", error)
