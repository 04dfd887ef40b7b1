"""Recording what the gateway reports of hosts and their attempts."""

from collections.abc import Mapping, Sequence

from skerry.gateway.v1.internal_pb2 import AttemptReport, HostReports, HostState
from skerry_chassis.database import Database
from skerry_chassis.times import utc_now
from skerry_fleets import doubts, instances, store
from skerry_fleets.allocations import reported
from skerry_fleets.bookkeeping import commit_allocation, commit_instance, lose_attempts, note_freed


async def record_host_reports(database: Database, reports: HostReports) -> None:
    # A start and an end may share a batch. The end says all that the start does.
    in_order = sorted(reports.attempts, key=lambda report: report.HasField("exit"))
    # Attempts come first: an end that the host did report must not be taken for a loss.
    if in_order:
        await _record_attempts(database, {report.attempt_id: report for report in in_order})
    if reports.journals:
        await doubts.resolve(database, reports.journals)
    if reports.hosts:
        await _record_states(database, reports.hosts)


async def _record_attempts(database: Database, reports: Mapping[str, AttemptReport]) -> None:
    if not any(report.HasField("exit") for report in reports.values()):
        # Most starts change nothing here, and one query shows that.
        known = await store.allocations_by_id(database, list(reports))
        if all(reported(one, reports[one.id]) is one for one in known):
            return
    async with database.transaction() as tx:
        await store.lock_capacity(tx)
        freed = set()
        for old in await store.allocations_by_id(tx, list(reports)):
            new = reported(old, reports[old.id])
            commit_allocation(tx, old, new)
            if new.phase is not old.phase and new.instance_id:
                freed.add(new.instance_id)
        await note_freed(tx, list(freed))


async def _record_states(database: Database, states: Sequence[HostState]) -> None:
    latest = {state.instance_id: state for state in states}
    async with database.transaction() as tx:
        await store.lock_capacity(tx)
        now = utc_now()
        for host in await store.hosts_by_id(tx, list(latest)):
            old, state = host.instance, latest[host.instance.id]
            if why := instances.why_attempts_are_lost(old, state):
                await lose_attempts(tx, old, why, now, release=False)
            commit_instance(tx, host.fleet, old, instances.observe(old, state, now), now)
