"""One pass of the scheduler: load all waiting requests, place them, and book the result."""

from dataclasses import replace
from datetime import datetime

from skerry.fleets.v1.internal_pb2 import AllocationUpdate, Grant
from skerry_chassis.times import to_timestamp, utc_now
from skerry_chassis.transaction import Transaction
from skerry_chassis.work import Batch
from skerry_fleets import store
from skerry_fleets.model import Allocation, AllocationPhase
from skerry_fleets.placement import Place, Wait, place
from skerry_fleets.queues import tell_metering, tell_runs
from skerry_fleets.usage import allocation_span, share_ppb


async def schedule(batch: Batch) -> None:
    async with batch.transaction() as tx:
        await store.lock_capacity(tx)
        waiting = await store.waiting_allocations(tx)
        if not waiting:
            return
        hosts = await store.hosts_of_projects(tx, {request.project for request in waiting})
        now = utc_now()
        changed = []
        for decision in place(waiting, hosts):
            if isinstance(decision, Place):
                changed.append(_book(tx, decision, now))
            elif decision.reason != decision.allocation.waiting_reason:
                changed.append(_explain(tx, decision))
        store.save_allocations(tx, changed)


def _book(tx: Transaction, decision: Place, now: datetime) -> Allocation:
    fleet, instance = decision.host.fleet, decision.host.instance
    held = replace(
        decision.allocation.advance(AllocationPhase.HELD),
        instance_id=instance.id,
        fleet=fleet.name,
        rate_nanos=instance.rate_nanos,
        share_ppb=share_ppb(decision.allocation.size, instance.size),
        start_time=now,
        span_version=1,
    )
    grant = Grant(
        fleet=fleet.name,
        instance_id=instance.id,
        instance=instance.name,
        start_time=to_timestamp(now),
    )
    tell_runs(tx, AllocationUpdate(id=held.id, granted=grant))
    tell_metering(tx, allocation_span(held))
    return held


def _explain(tx: Transaction, decision: Wait) -> Allocation:
    tell_runs(tx, AllocationUpdate(id=decision.allocation.id, waiting=decision.reason))
    return replace(decision.allocation, waiting_reason=decision.reason)
