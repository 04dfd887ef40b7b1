"""One pass of the scheduler: load all waiting requests, place them, and book the result."""

from skerry.fleets.v1.internal_pb2 import AllocationRequest, AllocationUpdate, Grant
from skerry_chassis.times import utc_now
from skerry_chassis.work import Batch
from skerry_fleets import store
from skerry_fleets.allocations import booked, kept_waiting
from skerry_fleets.bookkeeping import commit_allocation
from skerry_fleets.placement import Place, place
from skerry_fleets.queues import tell_runs


async def schedule(batch: Batch) -> None:
    async with batch.transaction() as tx:
        await store.lock_capacity(tx)
        waiting = {one.id: one for one in await store.waiting_allocations(tx)}
        if not waiting:
            return
        requests = [AllocationRequest.FromString(one.packed_request) for one in waiting.values()]
        hosts = await store.hosts_of_projects(tx, {request.project for request in requests})
        now = utc_now()
        for decision in place(requests, hosts):
            old = waiting[decision.request.id]
            if isinstance(decision, Place):
                new = booked(old, decision, now)
                store.hold_gpus(tx, new, decision.share.held_gpus)
                tell_runs(
                    tx, AllocationUpdate(id=new.id, granted=Grant.FromString(new.packed_grant))
                )
                commit_allocation(tx, old, new)
            elif (new := kept_waiting(old, decision, hosts)) != old:
                tell_runs(tx, AllocationUpdate(id=old.id, waiting=decision.reason))
                commit_allocation(tx, old, new)
