"""Keeping instances in step with the gateway: which hosts to reach, and what they report."""

from collections.abc import Sequence
from dataclasses import replace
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
from skerry_chassis.times import from_timestamp, utc_now
from skerry_chassis.transaction import Transaction
from skerry_chassis.work import Batch
from skerry_fleets import instances, store
from skerry_fleets.model import AllocationPhase, Instance, InstancePhase
from skerry_fleets.queues import INSTANCES, tell_metering, wake_scheduler
from skerry_fleets.usage import allocation_span, instance_span

if TYPE_CHECKING:
    from skerry.gateway.v1.internal_pb2_grpc import HostServiceAsyncStub


async def reconcile_instances(
    database: Database, gateway: "HostServiceAsyncStub", batch: Batch
) -> None:
    current = await _progress_instances(database, batch.keys)
    request = UpdateHostsRequest()
    for instance in current.values():
        if instance.phase is InstancePhase.TERMINATED:
            request.disconnect.append(instance.id)
        else:
            request.connect.append(HostAccess(instance_id=instance.id, local=LocalTransport()))
    await gateway.UpdateHosts(request)
    for item in batch.items:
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
                if instance.phase is InstancePhase.TERMINATED:
                    tell_metering(tx, instance_span(host.fleet, instance, end_time=now))
        store.save_instances(tx, changed)
    return current


async def record_host_reports(database: Database, reports: HostReports) -> None:
    async with database.transaction() as tx:
        await store.lock_capacity(tx)
        await _record_states(tx, reports.hosts)
        await _release_exited(tx, reports.exits)


async def _record_states(tx: Transaction, states: Sequence[HostState]) -> None:
    latest = {state.instance_id: state for state in states}
    changed = []
    for host in await store.hosts_by_id(tx, list(latest)):
        instance = instances.observe(host.instance, latest[host.instance.id], utc_now())
        if instance != host.instance:
            changed.append(instance)
            wake_scheduler(tx)
    store.save_instances(tx, changed)


async def _release_exited(tx: Transaction, exits: Sequence[AttemptReport]) -> None:
    reports = {report.attempt_id: report for report in exits}
    released = []
    for held in await store.allocations_by_id(tx, list(reports)):
        report = reports[held.id]
        is_news = held.phase is AllocationPhase.HELD and held.instance_id == report.instance_id
        if not is_news or held.start_time is None:
            continue
        end_time = max(held.start_time, from_timestamp(report.exit.time))
        released.append(replace(held.advance(AllocationPhase.RELEASED), end_time=end_time))
        tell_metering(tx, allocation_span(released[-1], report.exit.time_estimated))
    store.save_allocations(tx, released)
    if released:
        any_waiting, draining = await store.awaiting_releases(tx)
        if any_waiting:
            wake_scheduler(tx)
        for instance_id in draining:
            tx.wake(INSTANCES, instance_id)
