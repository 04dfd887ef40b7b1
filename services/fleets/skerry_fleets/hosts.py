"""Keeping instances in step with the gateway: which hosts to reach, and what they report."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from skerry.gateway.v1.internal_pb2 import (
    AttemptReport,
    HostAccess,
    HostReports,
    HostState,
    LocalTransport,
    UpdateHostsRequest,
)
from skerry_chassis.database import Database
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_chassis.work import Batch
from skerry_fleets import instances, store
from skerry_fleets.allocations import reported
from skerry_fleets.model import AllocationPhase, Instance, InstancePhase
from skerry_fleets.queues import INSTANCES, tell_metering, wake_scheduler
from skerry_fleets.usage import allocation_span, instance_span

if TYPE_CHECKING:
    from skerry.gateway.v1.internal_pb2_grpc import HostServiceAsyncStub

ASK_AGAIN_SECONDS = 5


async def reconcile_instances(
    database: Database, gateway: "HostServiceAsyncStub", batch: Batch
) -> None:
    current = await _progress_instances(database, batch.keys)
    request = UpdateHostsRequest()
    for instance in current.values():
        if instance.phase is InstancePhase.TERMINATED:
            request.disconnect.append(instance.id)
        elif instance.phase is InstancePhase.TERMINATING:
            request.remove.append(instance.id)
        else:
            request.connect.append(HostAccess(instance_id=instance.id, local=LocalTransport()))
    await gateway.UpdateHosts(request)
    for item in batch.items:
        if item.key in request.remove:  # A gateway that restarts must be asked again.
            item.revisit(ASK_AGAIN_SECONDS)
        if item.key in current and (due := instances.deadline(current[item.key])):
            item.revisit((due - utc_now()).total_seconds())


async def _progress_instances(database: Database, ids: Sequence[str]) -> dict[str, Instance]:
    current, changed = {}, []
    async with database.transaction() as tx:
        await store.lock_capacity(tx)
        now = utc_now()
        for host in await store.hosts_by_id(tx, ids):
            instance = current[host.instance.id] = instances.progress(host, now)
            if instance != host.instance:
                changed.append(instance)
                wake_scheduler(tx)
        store.save_instances(tx, changed)
    return current


async def record_host_reports(database: Database, reports: HostReports) -> None:
    # A start and an end may share a batch. The end says all that the start does.
    in_order = sorted(reports.attempts, key=lambda report: report.HasField("exit"))
    attempts = {report.attempt_id: report for report in in_order}
    if not reports.hosts and not any(report.HasField("exit") for report in in_order):
        # Most starts change nothing here, and one query shows that.
        known = await store.allocations_by_id(database, list(attempts))
        if all(reported(one, attempts[one.id]) is one for one in known):
            return
    async with database.transaction() as tx:
        await store.lock_capacity(tx)
        await _record_states(tx, reports.hosts)
        await _record_attempts(tx, attempts)


async def _record_states(tx: Transaction, states: Sequence[HostState]) -> None:
    latest = {state.instance_id: state for state in states}
    changed = []
    for host in await store.hosts_by_id(tx, list(latest)):
        instance = instances.observe(host.instance, latest[host.instance.id], utc_now())
        if instance != host.instance:
            changed.append(instance)
            wake_scheduler(tx)
            if instance.phase is InstancePhase.TERMINATED:
                tell_metering(tx, instance_span(host.fleet, instance, end_time=instance.since))
                tx.wake(INSTANCES, instance.id)
    store.save_instances(tx, changed)


async def _record_attempts(tx: Transaction, reports: Mapping[str, AttemptReport]) -> None:
    changed = []
    for stored in await store.allocations_by_id(tx, list(reports)):
        if (allocation := reported(stored, reports[stored.id])) is not stored:
            changed.append(allocation)
            tell_metering(tx, allocation_span(allocation, reports[stored.id].exit.time_estimated))
    store.save_allocations(tx, changed)
    if any(allocation.phase is AllocationPhase.RELEASED for allocation in changed):
        any_waiting, draining = await store.awaiting_releases(tx)
        if any_waiting:
            wake_scheduler(tx)
        for instance_id in draining:
            tx.wake(INSTANCES, instance_id)
