"""Plans for runs. Fleets makes them, with the function that it places runs by."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from skerry.fleets.v1 import plan_pb2 as plans
from skerry.fleets.v1.internal_pb2 import PlanAllocationRequest
from skerry.fleets.v1.plan_pb2 import PLAN_OUTCOME_SETTLED, Plan
from skerry.gateway.v1.gateway_pb2 import User
from skerry.money import format_usd, parse_usd
from skerry.runs.v1.runs_pb2 import PlanRunRequest
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.configuration import spec_of
from skerry_runs import pictures, revising, scaling, schedules
from skerry_runs.admission import CHECK_SECONDS
from skerry_runs.applications import new_task
from skerry_runs.capacity import allocation_request
from skerry_runs.model import Task
from skerry_runs.pictures import Picture
from skerry_runs.progress import awaits_capacity
from skerry_runs.updates import Updates

if TYPE_CHECKING:
    from skerry.fleets.v1.internal_pb2_grpc import AllocationServiceAsyncStub


@dataclass(frozen=True)
class Planner:
    updates: Updates
    fleets: "AllocationServiceAsyncStub"

    async def plan(self, request: PlanRunRequest, user: User) -> Plan:
        spec = await spec_of(request, RunSpec)
        task = new_task(request.project, user, spec)
        if run := await self.updates.active_service(request.project, spec):
            return await self._plan_update(task, await self.updates.specs.of_run(run), spec)
        plan = await self._ask(task, spec)
        plan.next_starts.extend(schedules.upcoming(spec.schedule, task.run.create_time))
        return plan

    async def explain(self, picture: Picture) -> Plan:
        for job, (attempt,) in picture.jobs.items():
            if awaits_capacity(attempt):
                task = Task(picture.run, job, attempt)
                spec = (await self.updates.specs.of_attempts([task]))[attempt.id]
                plan = await self._ask(task, spec, is_stored=True)
                # If it was placed meanwhile, the plan has found it in its own way.
                picture = await pictures.again(self.updates.database, picture.run.id)
                is_waiting = any(map(awaits_capacity, picture.attempts))
                return plan if is_waiting else _settled(picture)
        return _settled(picture)

    async def _plan_update(self, task: Task, old: RunSpec, new: RunSpec) -> Plan:
        keys = revising.changed_keys(old, new)
        is_rollout = revising.needs_rollout(keys)
        if is_rollout or scaling.bounds(new)[1] > scaling.bounds(old)[1]:
            plan = await self._ask(task, new)
        else:
            message = "No replica would be started." if keys else "Nothing would change."
            plan = Plan(outcome=PLAN_OUTCOME_SETTLED, message=message)
        lesser = plans.SERVICE_UPDATE_IN_PLACE if keys else plans.SERVICE_UPDATE_NONE
        plan.update = plans.SERVICE_UPDATE_ROLLOUT if is_rollout else lesser
        plan.changes.extend(revising.differences(old, new))
        return plan

    async def _ask(self, task: Task, spec: RunSpec, *, is_stored: bool = False) -> Plan:
        request = PlanAllocationRequest(request=allocation_request(task, spec, is_stored=is_stored))
        plan = await self.fleets.PlanAllocation(request, timeout=CHECK_SECONDS)
        if plan.hourly_usd:  # Fleets has planned one replica.
            plan.hourly_usd = format_usd(
                parse_usd(plan.hourly_usd) * (scaling.bounds(spec)[0] or 1)
            )
        return plan


def _settled(picture: Picture) -> Plan:
    run, placed = picture.run, [one for one in picture.attempts if one.instance]
    attempt = max(placed, key=lambda one: one.is_active, default=None)
    place = "It was never placed."
    if attempt:
        tense = "is" if attempt.is_active else "was"
        place = f"It {tense} on instance {attempt.instance} of fleet {attempt.fleet}."
    message = f"Run {run.name} is not waiting for capacity. {place} {run.message}".strip()
    return Plan(
        fleet=attempt.fleet if attempt else "", outcome=PLAN_OUTCOME_SETTLED, message=message
    )
