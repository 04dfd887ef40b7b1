"""Plans for runs. Fleets makes them, with the function that it places runs by."""

from typing import TYPE_CHECKING

from skerry.fleets.v1.internal_pb2 import PlanAllocationRequest
from skerry.fleets.v1.plan_pb2 import PLAN_OUTCOME_SETTLED, Plan
from skerry.gateway.v1.gateway_pb2 import User
from skerry.runs.v1.runs_pb2 import PlanRunRequest
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.configuration import spec_of
from skerry_chassis.database import Database
from skerry_runs import store
from skerry_runs.admission import CHECK_SECONDS, new_task
from skerry_runs.capacity import allocation_request
from skerry_runs.model import FINISHED, Task
from skerry_runs.progress import awaits_capacity
from skerry_runs.specs import Specs

if TYPE_CHECKING:
    from skerry.fleets.v1.internal_pb2_grpc import AllocationServiceAsyncStub


class Planner:
    def __init__(
        self, database: Database, specs: Specs, fleets: "AllocationServiceAsyncStub"
    ) -> None:
        self._database = database
        self._specs = specs
        self._fleets = fleets

    async def plan(self, request: PlanRunRequest, user: User) -> Plan:
        spec = await spec_of(request, RunSpec)
        return await self._ask(new_task(request.project, user, spec), spec)

    async def explain(self, task: Task) -> Plan:
        if awaits_capacity(task.attempt):
            spec = (await self._specs.of_runs([task.run]))[task.run.id]
            plan = await self._ask(task, spec)
            # If it was placed meanwhile, the plan has found it in its own way.
            (task,) = await store.tasks_of_attempts(self._database, [task.attempt.id])
            if awaits_capacity(task.attempt):
                return plan
        return _settled(task)

    async def _ask(self, task: Task, spec: RunSpec) -> Plan:
        request = PlanAllocationRequest(request=allocation_request(task, spec))
        return await self._fleets.PlanAllocation(request, timeout=CHECK_SECONDS)


def _settled(task: Task) -> Plan:
    attempt = task.attempt
    tense = "was" if attempt.status in FINISHED else "is"
    place = (
        f"It {tense} on instance {attempt.instance} of fleet {attempt.fleet}."
        if attempt.instance
        else "It was never placed."
    )
    message = f"Run {task.run.name} is not waiting for capacity. {place} {task.run.message}"
    return Plan(fleet=attempt.fleet, outcome=PLAN_OUTCOME_SETTLED, message=message.strip())
