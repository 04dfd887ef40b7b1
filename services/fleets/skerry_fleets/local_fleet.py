"""The fleet `local`, which is the server's own machine, as the server's settings describe it."""

from dataclasses import replace
from datetime import datetime

from skerry.money import parse_usd
from skerry_chassis.access import FIRST_ADMIN, FIRST_PROJECT
from skerry_chassis.database import Database
from skerry_chassis.ids import new_id
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_fleets import store
from skerry_fleets.model import LEAVING, Fleet, Host, Instance, InstancePhase
from skerry_fleets.queues import INSTANCES, tell_metering, wake_scheduler
from skerry_fleets.usage import instance_span

NAME = "local"


def parse_local_fleet(text: str) -> int | None:
    """The hourly rate in nano-dollars, or None for `off`."""
    return None if text == "off" else parse_usd(text)


async def configure_local_fleet(database: Database, rate_nanos: int | None) -> None:
    async with database.transaction() as tx:
        await store.lock_capacity(tx)
        hosts = await store.hosts_of_projects(tx, {FIRST_PROJECT})
        host = next((host for host in hosts if host.fleet.name == NAME), None)
        if host is None and rate_nanos is not None:
            _create(tx, rate_nanos, utc_now())
        elif host is not None and rate_nanos is not None:
            _keep(tx, host, rate_nanos, utc_now())
        elif host is not None:
            _remove(tx, host, utc_now())
        wake_scheduler(tx)


def _create(tx: Transaction, rate_nanos: int, now: datetime) -> None:
    fleet = Fleet(new_id(), FIRST_PROJECT, NAME, FIRST_ADMIN, now)
    instance = Instance(
        id=new_id(),
        fleet_id=fleet.id,
        name=f"{NAME}-0",
        phase=InstancePhase.ENROLLING,
        since=now,
        rate_nanos=rate_nanos,
        span_id=new_id(),
        span_start=now,
    )
    store.add_fleet(tx, fleet)
    store.add_instance(tx, instance)
    tell_metering(tx, instance_span(fleet, instance))
    tx.wake(INSTANCES, instance.id)


def _keep(tx: Transaction, host: Host, rate_nanos: int, now: datetime) -> None:
    instance = host.instance
    if instance.phase in LEAVING:  # Switched on again before it had gone.
        tx.wake(INSTANCES, instance.id)
        store.save_fleet(tx, replace(host.fleet, delete_time=None))
        back = (
            InstancePhase.READY
            if instance.phase is InstancePhase.DRAINING
            else InstancePhase.ENROLLING
        )
        instance = instance.advance(back, now)
    if instance.rate_nanos != rate_nanos:  # A span's rate is frozen, so another one begins.
        tell_metering(tx, instance_span(host.fleet, instance, end_time=now))
        instance = replace(instance, rate_nanos=rate_nanos, span_id=new_id(), span_start=now)
        tell_metering(tx, instance_span(host.fleet, instance))
    store.save_instances(tx, [instance])


def _remove(tx: Transaction, host: Host, now: datetime) -> None:
    store.save_fleet(tx, replace(host.fleet, delete_time=host.fleet.delete_time or now))
    if host.instance.phase not in LEAVING:
        store.save_instances(tx, [host.instance.advance(InstancePhase.DRAINING, now)])
    tx.wake(INSTANCES, host.instance.id)
