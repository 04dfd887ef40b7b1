"""Asking fleets for attempts' capacity, and hearing what came of that."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from google.protobuf.duration_pb2 import Duration

from skerry.fleets.v1.internal_pb2 import (
    AllocationRequest,
    AllocationUpdates,
    CreateAllocationsRequest,
    InstanceChoice,
    ReleaseAllocationsRequest,
)
from skerry.runs.v1.spec_pb2 import CREATION_POLICY_REUSE, InstanceSelector, RunSpec
from skerry_chassis import tracing
from skerry_chassis.batching import in_calls
from skerry_chassis.budgets import Budgets
from skerry_chassis.database import Database
from skerry_chassis.times import to_timestamp
from skerry_chassis.work import Batch
from skerry_runs import progress, store
from skerry_runs.budget_stops import recheck
from skerry_runs.containers import container_key
from skerry_runs.model import Queue, Status, Task
from skerry_runs.specs import Specs
from skerry_runs.starts import traces_of

if TYPE_CHECKING:
    from skerry.fleets.v1.internal_pb2_grpc import AllocationServiceAsyncStub

DEFAULT_IDLE = Duration(seconds=300)


def allocation_request(task: Task, spec: RunSpec, *, is_stored: bool = False) -> AllocationRequest:
    """One that is not stored stands for all of its nodes."""
    is_of_gang = is_stored and spec.nodes > 1
    return AllocationRequest(
        id=task.attempt.id,
        project=task.run.project,
        user=task.run.user_name,
        run_id=task.run.id,
        run_name=task.run.name,
        resources=spec.resources,
        create_time=to_timestamp(task.attempt.create_time),
        fleets=spec.fleets,
        instances=map(_choice, spec.instances),
        by_admin=task.attempt.by_admin,
        container_key=container_key(spec),
        python=spec.python,
        nvcc=spec.nvcc,
        backends=spec.backends,
        regions=spec.regions,
        availability_zones=spec.availability_zones,
        instance_types=spec.instance_types,
        spot_policy=spec.spot_policy,
        max_price_usd=spec.max_price_usd,
        reuse_only=spec.creation_policy == CREATION_POLICY_REUSE,
        idle_duration=spec.idle_duration if spec.HasField("idle_duration") else DEFAULT_IDLE,
        priority=spec.priority,
        tags=spec.tags,
        node_count=spec.nodes if spec.nodes > 1 else 0,
        gang_id=f"{task.run.id}/{task.attempt.number}" if is_of_gang else "",
        shunned_offer=task.attempt.shunned_offer,
        port=spec.port.container_port or spec.metrics.port,
        spread_key=f"{task.run.id}/{task.attempt.revision}" if spec.HasField("port") else "",
    )


def _choice(selector: InstanceSelector) -> InstanceChoice:
    numbered = (
        f"{selector.fleet.rpartition('/')[2]}-{selector.instance}"
        if selector.HasField("instance")
        else ""
    )
    return InstanceChoice(
        name=selector.name or numbered, hostname=selector.hostname, fleet=selector.fleet
    )


async def ask_for_capacity(
    database: Database, specs: Specs, fleets: "AllocationServiceAsyncStub", batch: Batch
) -> None:
    """Once fleets has stored a request its outbox owes us the answer, so the key is done."""
    loaded = await store.tasks_of_attempts(database, batch.keys)
    tasks = [task for task in loaded if progress.owed(task.attempt) is Queue.CAPACITY]
    if stopping := [task.attempt.id for task in tasks if task.attempt.status is Status.STOPPING]:
        await fleets.ReleaseAllocations(ReleaseAllocationsRequest(ids=stopping))
    if queued := [task for task in tasks if task.attempt.status is Status.QUEUED]:
        tracing.follow(traces_of(queued))
        spec_of = await specs.of_attempts(queued)
        requests = [
            allocation_request(task, spec_of[task.attempt.id], is_stored=True) for task in queued
        ]
        for part in in_calls(requests):
            await fleets.CreateAllocations(CreateAllocationsRequest(requests=part))


async def record_allocation_updates(
    database: Database, budgets: Callable[[], Budgets], batch: AllocationUpdates
) -> None:
    updates = {update.id: update for update in batch.updates}
    with tracing.stage("record allocation", size=len(updates)):
        tracing.follow((update.id, update.traceparent) for update in batch.updates)
        await store.advance(
            database,
            list(updates),
            lambda task, now: progress.allocation_changed(task, updates[task.attempt.id], now),
        )
    await recheck(database, budgets())
