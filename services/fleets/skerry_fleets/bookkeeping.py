"""Committing a change to an instance or an allocation, with all that must follow from it."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from google.protobuf.duration_pb2 import Duration

from skerry.fleets.v1.internal_pb2 import AllocationUpdate, Grant, Loss
from skerry.money import parse_usd
from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.ids import new_id
from skerry_chassis.times import to_timestamp, utc_now
from skerry_chassis.transaction import Transaction
from skerry_fleets import allocations, store
from skerry_fleets.membership import blocks_of
from skerry_fleets.model import (
    ARRIVING,
    LEAVING,
    LINKED,
    TAKEN_BACK,
    VANISHED,
    Allocation,
    AllocationPhase,
    Fleet,
    Host,
    Instance,
    InstancePhase,
)
from skerry_fleets.queues import (
    INSTANCES,
    REAPER,
    SWEEPS,
    fleet_topic,
    machines_queue,
    tell_metering,
    tell_runs,
    wake_scheduler,
)
from skerry_fleets.scale_down import staying
from skerry_fleets.usage import allocation_span, instance_span

UNKNOWN_SINCE_BACKUP = "Skerry was restored from a backup, and how this went on is unknown."


def commit_fleet(tx: Transaction, fleet: Fleet) -> None:
    """Once in a transaction at most."""
    store.save_fleet(tx, fleet)
    tx.announce([fleet_topic(fleet.id)])


def request_instance(
    tx: Transaction,
    fleet: Fleet,
    offer: Offer,
    name: str,
    idle: Duration | None,
    tags: Mapping[str, str],
    now: datetime,
    *,
    rented_for: str | None = None,
    for_target: bool = False,
) -> Instance:
    """Record a machine that is to be rented. `idle` and `tags` are those of its run, if any."""
    instance = Instance(
        new_id(),
        fleet.id,
        name,
        InstancePhase.REQUESTED,
        now,
        blocks=blocks_of(fleet.template.blocks),
        runtime=fleet.template.runtime,
        rate_nanos=parse_usd(offer.price_usd),
        packed_offer=offer.SerializeToString(deterministic=True),
        packed_tags=json.dumps({**fleet.template.tags, **tags}, sort_keys=True),
        rented_for=rented_for,
        for_target=for_target,
        idle_seconds=None if idle is None or idle.seconds < 0 else idle.ToNanoseconds() / 1e9,
    )
    commit_instance(tx, fleet, None, instance, now)
    return instance


def commit_instance(
    tx: Transaction, fleet: Fleet, old: Instance | None, new: Instance, now: datetime
) -> None:
    if new == old:
        return
    gone = new.phase is InstancePhase.TERMINATED
    # A span's rate is frozen, so a new rate begins a new span.
    if old and old.span_id and (gone or new.rate_nanos != old.rate_nanos):
        # A machine that nobody gave back went some time before we saw that.
        is_estimated = gone and (old.phase not in LEAVING or old.farewell in (TAKEN_BACK, VANISHED))
        tell_metering(tx, instance_span(fleet, old, now, is_estimated=is_estimated))
        new = replace(new, span_id=None, span_start=None)
    if (new.has_enrolled or new.span_start) and not new.span_id and not gone:
        new = replace(new, span_id=new_id(), span_start=new.span_start or now)
        tell_metering(tx, instance_span(fleet, new))
    (store.save_instance if old else store.add_instance)(tx, new)
    tx.wake(INSTANCES, new.id)
    tx.announce([fleet_topic(fleet.id)])
    wake_scheduler(tx)
    if new.is_rented:
        _wake_for_machine(tx, old, new)


def _wake_for_machine(tx: Transaction, old: Instance | None, new: Instance) -> None:
    if new.phase is InstancePhase.READY or (old and old.phase in ARRIVING and new.phase in LEAVING):
        tx.wake(REAPER, new.fleet_id)
    if old and old.reachable and not new.reachable and new.phase in LINKED:
        tx.wake(SWEEPS, new.backend)  # Its provider may have taken it back.
    is_new_phase = old is None or old.phase is not new.phase
    if is_new_phase and new.phase in (InstancePhase.REQUESTED, InstancePhase.DELETING):
        tx.wake(machines_queue(new.backend), new.id)


async def commit_machines(
    tx: Transaction, changes: Sequence[tuple[Host, Instance]], now: datetime
) -> None:
    """Commit what a provider's word has made of rented machines."""
    shortfall: Counter[Fleet] = Counter()
    for host, new in changes:
        old = host.instance
        if new.phase is not old.phase and new.phase not in LINKED and host.job_count:
            why = f"Instance {new.name} is gone. {new.farewell}".strip()
            await lose_attempts(tx, new, why, now, release=True)
        if new.for_target and old.phase in ARRIVING and new.phase in LEAVING:
            shortfall[host.fleet] += 1
        commit_instance(tx, host.fleet, old, new, now)
    for fleet, count in shortfall.items():
        nodes = fleet.template.nodes
        if nodes.target > nodes.min:
            others = len(staying(await store.hosts_of_fleets(tx, [fleet.id]))) - count
            owed = max(0, min(fleet.owed + count, nodes.target - others))
            commit_fleet(tx, replace(fleet, owed=owed))


async def note_freed(tx: Transaction, instance_ids: Sequence[str]) -> None:
    """Wake whatever waits for room on these instances, or for them to be idle."""
    any_waiting, draining, cloud_fleets = await store.note_job_ends(tx, instance_ids, utc_now())
    if any_waiting:
        wake_scheduler(tx)
    for instance_id in draining:
        tx.wake(INSTANCES, instance_id)
    for fleet_id in cloud_fleets:
        tx.wake(REAPER, fleet_id)


def commit_allocation(tx: Transaction, old: Allocation, new: Allocation) -> None:
    if new == old:
        return
    store.save_allocation(tx, new)
    if new.span_version != old.span_version:
        tell_metering(tx, allocation_span(new))
    if new.phase is AllocationPhase.RELEASED and new.instance_id:
        store.free_gpus(tx, new.id)


async def lose_attempts(
    tx: Transaction, instance: Instance, why: str, now: datetime, *, release: bool
) -> None:
    """End the instance's attempts. Their capacity stays held unless `release` says otherwise."""
    doubted = await store.doubts_on(tx, [instance.id])
    for old in await store.allocations_on(tx, [instance.id]):
        if old.id in doubted:
            lose_attempt(tx, old, f"{UNKNOWN_SINCE_BACKUP} {why}", doubted[old.id], release=release)
        else:
            lose_attempt(tx, old, why, now, release=release)
    tx.wake(INSTANCES, instance.id)


def lose_attempt(
    tx: Transaction, old: Allocation, why: str, end: datetime, *, release: bool
) -> None:
    new = allocations.lost(old, end)
    if new is not old:
        loss = Loss(time=to_timestamp(new.end_time), message=why)
        tell_runs(
            tx, AllocationUpdate(id=new.id, granted=Grant.FromString(new.packed_grant), lost=loss)
        )
    commit_allocation(tx, old, new.advance(AllocationPhase.RELEASED) if release else new)
