"""Making plans: load what placement would load, ask for prices, and commit nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.fleets.v1.plan_pb2 import Plan
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry_chassis import tracing
from skerry_chassis.budgets import as_of
from skerry_chassis.database import Database
from skerry_chassis.times import utc_now
from skerry_fleets import fleet_plans, reasons, store
from skerry_fleets.demands import demand_key
from skerry_fleets.inventory import Inventory
from skerry_fleets.market import Market
from skerry_fleets.placement import Pass, Snapshot
from skerry_fleets.prospects import surely_fits
from skerry_fleets.purse import Purse, Purses
from skerry_fleets.quotes import Question, Quotes
from skerry_fleets.registry import refuse_change_of_kind, refuse_local
from skerry_fleets.run_plans import plan_run


@dataclass(frozen=True)
class Planner:
    database: Database
    inventory: Inventory
    market: Market
    purse: Purses = Purse

    async def plan_run(self, request: AllocationRequest) -> Plan:
        waiting = [
            AllocationRequest.FromString(one.packed_request)
            for one in await store.waiting_allocations(self.database)
        ]
        line = [one for one in waiting if one.project == request.project]
        wasted = await store.wasted_hosts(self.database) if line else []
        snapshot = replace(
            await self._load({request.project}), waiting=line, wasted=wasted, purse=self.purse()
        )
        plan = await plan_run(snapshot, request, self.market.quote)
        return self._with_budgets(plan, request.project, request.user)

    async def refusals(self, requests: Sequence[AllocationRequest]) -> list[str]:
        """For each request, why no fleet could ever hold it, or nothing if one could."""
        snapshot = await self._load({one.project for one in requests})
        kinds = {demand_key(request): request for request in requests}
        if all(surely_fits(one, snapshot.fleets, snapshot.hosts) for one in kinds.values()):
            return [""] * len(requests)
        walk = Pass(snapshot, Quotes())
        demands = [walk.demand_of(request) for request in requests]
        doubtful = [
            demand
            for demand in dict.fromkeys(demands)
            if not any(prospect.able for prospect in walk.prospects(demand))
        ]
        questions = [
            Question(demand.packed_constraints, fleets)
            for demand in doubtful
            if (fleets := [one.fleet for one in walk.prospects(demand) if one.rents])
        ]
        pairs = zip(requests, demands, strict=True)
        with tracing.only(request.id for request, demand in pairs if demand in doubtful):
            await self.market.quote(questions, walk.quotes)
        refused = {
            one: reasons.refusal(one, walk.prospects(one), walk.fleets_of(one.request.project))
            for one in doubtful
        }
        return [refused.get(demand, "") for demand in demands]

    async def plan_fleet(self, project: str, spec: FleetSpec) -> Plan:
        refuse_local(spec.name)
        known = await store.find_fleet_by_name(self.database, project, spec.name)
        hosts = await store.hosts_of_fleets(self.database, [known.id]) if known else []
        refuse_change_of_kind(spec, hosts)
        if not spec.HasField("nodes"):
            return fleet_plans.plan_own_hosts(spec, hosts)
        snapshot = fleet_plans.as_applied(project, spec, known, hosts, utc_now())
        quotes = Quotes()
        await self.market.quote([fleet_plans.question(snapshot)], quotes)
        plan = fleet_plans.plan_rented(replace(snapshot, purse=self.purse()), hosts, quotes)
        return self._with_budgets(plan, project, "")

    def _with_budgets(self, plan: Plan, project: str, user: str) -> Plan:
        plan.budgets.extend(
            as_of(one, utc_now()) for one in self.purse().budgets.covering(project, user)
        )
        return plan

    async def _load(self, projects: set[str]) -> Snapshot:
        fleets, hosts = await self.inventory.read(self.database, projects)
        return Snapshot(utc_now(), fleets, hosts)
