"""Giving back the machines that have been idle for too long."""

from collections.abc import Callable

from skerry.metering.v1.budgets_pb2 import BUDGET_ACTION_STOP
from skerry_chassis.budgets import Budgets
from skerry_chassis.times import utc_now
from skerry_chassis.work import Batch
from skerry_fleets import store
from skerry_fleets.bookkeeping import commit_instance
from skerry_fleets.instances import drain
from skerry_fleets.scale_down import all_unused, releases


async def reap(batch: Batch, budgets: Callable[[], Budgets] = Budgets) -> None:
    """Under the scheduler's lock, so a host is found empty and spare, and closed, as one step."""
    async with batch.transaction() as tx:
        await store.lock_capacity(tx)
        hosts = await store.hosts_of_fleets(tx, batch.keys)
        any_waiting, now = await store.any_waiting(tx), utc_now()
        for item in batch.items:
            if not (own := [host for host in hosts if host.fleet.id == item.key]):
                continue
            fleet, later = own[0].fleet, []
            if spent := budgets().obstacle(fleet.project, "", now, BUDGET_ACTION_STOP):
                due = all_unused(own, now, spent)
            else:
                due = releases(fleet, own, any_waiting=any_waiting)
            for release in due:
                idle = release.host.instance
                if release.time <= now:
                    commit_instance(tx, fleet, idle, drain(idle, now, release.why), now)
                else:
                    later.append(release.time)
            if later:
                item.revisit((min(later) - now).total_seconds())
