"""The public BudgetService, and the stream that tells runs and fleets how budgets stand."""

import asyncio
import time
from collections.abc import AsyncIterator

import grpc

from skerry.common.v1.internal_pb2 import Ack
from skerry.metering.v1 import budgets_pb2 as api
from skerry.metering.v1.budgets_pb2_grpc import BudgetServiceServicer
from skerry.metering.v1.internal_pb2 import Verdicts
from skerry.money import format_usd, parse_usd
from skerry_chassis.access import Access
from skerry_chassis.configuration import spec_of
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, invalid, quoted
from skerry_chassis.followers import Followers
from skerry_chassis.ids import is_name
from skerry_chassis.signals import SLOW_SCAN
from skerry_chassis.times import utc_now
from skerry_metering import budget_store
from skerry_metering.store import TOPIC

# A busy ledger is assessed at most this often.
SPACING_SECONDS = 0.1


class BudgetServicer(BudgetServiceServicer):
    def __init__(self, database: Database, access: Access) -> None:
        self._access = access
        self._database = database
        # A follower's position is when the assessment that it goes by was begun.
        self._followers = Followers()

    async def ApplyBudget(self, request: api.ApplyBudgetRequest, context: object) -> api.Budget:
        spec = await spec_of(request, api.BudgetSpec)
        if spec.user and not self._access.may_run_in(spec.user, request.project):
            remedy = "`skerry project members` lists its members"
            raise invalid(
                "user", f"{quoted(spec.user)} is not in project {request.project}; {remedy}"
            )
        spec.type, spec.limit_usd = api.BUDGET_TYPE_BUDGET, format_usd(parse_usd(spec.limit_usd))
        spec.period = spec.period or api.BUDGET_PERIOD_MONTH
        spec.action = spec.action or api.BUDGET_ACTION_BLOCK
        if not await budget_store.save(self._database, request.project, spec):
            message = (
                f"A project has at most {budget_store.MOST_BUDGETS} budgets. Delete one first."
            )
            raise ApiError(grpc.StatusCode.FAILED_PRECONDITION, "TOO_MANY_BUDGETS", message)
        await self._await_adoption()
        found = (await budget_store.assess(self._database, request.project)).budgets
        return next((one for one in found if one.name == spec.name), api.Budget(name=spec.name))

    async def ListBudgets(
        self, request: api.ListBudgetsRequest, context: object
    ) -> api.ListBudgetsResponse:
        found = await budget_store.assess(self._database, request.project)
        return api.ListBudgetsResponse(budgets=found.budgets)

    async def DeleteBudget(
        self, request: api.DeleteBudgetRequest, context: object
    ) -> api.DeleteBudgetResponse:
        name = request.name.lower()
        if not (is_name(name) and await budget_store.remove(self._database, request.project, name)):
            message = (
                f"Project {request.project} has no budget {quoted(name)}. See `skerry budget list`."
            )
            raise ApiError(grpc.StatusCode.NOT_FOUND, "BUDGET_NOT_FOUND", message)
        await self._await_adoption()
        return api.DeleteBudgetResponse()

    async def verdicts(self, acks: AsyncIterator[Ack]) -> AsyncIterator[Verdicts]:
        sent = None
        with (
            self._followers.following() as reached,
            self._database.signals.subscribe(TOPIC) as changes,
        ):
            while True:
                began = time.monotonic()
                found = await budget_store.assess(self._database)
                if found.basis != sent:
                    yield Verdicts(budgets=found.budgets)
                    if await anext(acks, None) is None:
                        return
                    sent = found.basis
                reached(began)
                await asyncio.sleep(SPACING_SECONDS)
                due = found.next_change
                await changes.wait((due - utc_now()).total_seconds() if due else SLOW_SCAN)

    async def _await_adoption(self) -> None:
        changed = time.monotonic()
        self._database.signals.publish({TOPIC})  # One that has already looked must look again.
        await self._followers.wait_for(changed)
