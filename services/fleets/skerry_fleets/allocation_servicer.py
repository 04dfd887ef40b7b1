"""The internal service through which runs asks for capacity."""

from collections.abc import AsyncIterator

from skerry.common.v1.internal_pb2 import Ack
from skerry.fleets.v1 import internal_pb2 as internal
from skerry.fleets.v1.internal_pb2_grpc import AllocationServiceServicer
from skerry.fleets.v1.plan_pb2 import Plan
from skerry_chassis import tracing
from skerry_chassis.database import Database
from skerry_chassis.feed import Feed
from skerry_chassis.times import from_timestamp, utc_now
from skerry_fleets import store
from skerry_fleets.model import Allocation, AllocationPhase
from skerry_fleets.planner import Planner
from skerry_fleets.queues import tell_runs, wake_scheduler


class AllocationServicer(AllocationServiceServicer):
    def __init__(
        self, database: Database, updates: Feed[internal.AllocationUpdates], planner: Planner
    ) -> None:
        self._database = database
        self._updates = updates
        self._planner = planner

    async def CheckAllocations(
        self, request: internal.CheckAllocationsRequest, context: object
    ) -> internal.CheckAllocationsResponse:
        refusals = await self._planner.refusals(request.requests)
        return internal.CheckAllocationsResponse(refusals=refusals)

    async def PlanAllocation(
        self, request: internal.PlanAllocationRequest, context: object
    ) -> Plan:
        return await self._planner.plan_run(request.request)

    async def CreateAllocations(
        self, request: internal.CreateAllocationsRequest, context: object
    ) -> internal.CreateAllocationsResponse:
        async with self._database.transaction() as tx:
            store.add_unknown_allocations(tx, [_waiting(one) for one in request.requests])
            wake_scheduler(tx)
        return internal.CreateAllocationsResponse()

    async def ReleaseAllocations(
        self, request: internal.ReleaseAllocationsRequest, context: object
    ) -> internal.ReleaseAllocationsResponse:
        # Tombstones first: they keep a create that is still on its way from booking anything.
        async with self._database.transaction() as tx:
            tombstones = [
                Allocation(one, AllocationPhase.RELEASED, utc_now()) for one in request.ids
            ]
            store.add_unknown_allocations(tx, tombstones)
        async with self._database.transaction() as tx:
            await store.lock_capacity(tx)
            for allocation in await store.allocations_by_id(tx, list(request.ids)):
                if allocation.instance_id is None:
                    store.save_allocation(tx, allocation.advance(AllocationPhase.RELEASED))
                    tell_runs(tx, internal.AllocationUpdate(id=allocation.id, withdrawn=True))
                    wake_scheduler(tx)  # Room may have been kept for it.
        return internal.ReleaseAllocationsResponse()

    def WatchAllocations(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[internal.AllocationUpdates]:
        return self._updates.serve(request_iterator)


def _waiting(request: internal.AllocationRequest) -> Allocation:
    request.traceparent = tracing.place_of(request.id)
    since = from_timestamp(request.create_time)
    return Allocation(request.id, AllocationPhase.WAITING, since, request.SerializeToString())
