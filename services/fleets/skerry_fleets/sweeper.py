"""Comparing a provider's machines with our records, both ways."""

import asyncio
import random
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import structlog

from skerry_chassis.database import Database
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_chassis.work import Batch, Item
from skerry_fleets import machines, orphans, store, sweep_store
from skerry_fleets.backend_health import Health
from skerry_fleets.backends.protocol import Backend, BackendError, PartialListing
from skerry_fleets.bookkeeping import commit_machines
from skerry_fleets.machines import Look
from skerry_fleets.model import LINKED

log = structlog.get_logger()

SWEEP_SECONDS = 60.0
# While a machine neither answers nor is listed.
SUSPICIOUS_SECONDS = 2.5
LEFTOVERS_PER_PASS = 16
BETWEEN_TIDYINGS = timedelta(hours=1)


@dataclass(frozen=True)
class Sweeper:
    database: Database
    backends: Mapping[str, Backend]
    health: Health
    # For each backend, the fleets that there were when it was last tidied, and when that was.
    _tidied: dict[str, tuple[Set[str], datetime]] = field(default_factory=dict)

    async def sweep(self, batch: Batch) -> None:
        await asyncio.gather(*map(self._sweep, batch.items))

    async def _sweep(self, item: Item) -> None:
        name, began = item.key, utc_now()
        item.revisit(SWEEP_SECONDS)
        if (backend := self.backends.get(name)) is None:
            return  # A replica with a newer config.yml may have it.
        silent: Set[str] = frozenset()
        try:
            found = await backend.list()
            await self.health.listed(name)
        except BackendError as error:
            log.warning("could not list machines", backend=name, cause=str(error))
            await self.health.listed(name, error)
            if not isinstance(error, PartialListing):
                return
            found, silent = error.machines, error.silent_regions
        listed = {machine.id: machine for machine in found}
        # The records are read after the listing, so each machine in it that is ours has one.
        async with self.database.transaction() as tx:
            await store.lock_capacity(tx)
            now, changes = utc_now(), []
            for host in await store.rented_hosts(tx):
                offer = host.instance.offer
                is_covered = offer and offer.backend == name and offer.region not in silent
                if is_covered and host.instance.phase in LINKED:
                    look = Look(listed.get(host.instance.id), began, backend.listing_lag)
                    changes.append((host, machines.looked_up(host.instance, look, now)))
            await commit_machines(tx, changes, now)
            unwanted = await _unwanted(tx, name, listed.keys(), now)
        if any(
            new.phase in LINKED and new.id not in listed and not new.reachable for _, new in changes
        ):
            item.revisit(SUSPICIOUS_SECONDS)
        await asyncio.gather(*(self._remove(name, id_) for id_ in unwanted))
        await self._tidy(name)

    async def _tidy(self, name: str) -> None:
        async with self.database.transaction() as tx:
            # A database from a backup has forgotten clusters that are still at work.
            if await sweep_store.watched_orphans(tx, name):
                return
            fleets, now = await sweep_store.live_fleet_ids(tx), utc_now()
        before = self._tidied.get(name)
        if before and before[0] <= fleets and now < before[1] + BETWEEN_TIDYINGS:
            self._tidied[name] = fleets, before[1]
            return
        try:
            await self.backends[name].tidy(fleets)
            self._tidied[name] = fleets, now
        except BackendError as error:
            log.warning("could not tidy up after clusters", backend=name, cause=str(error))

    async def _remove(self, name: str, id_: str) -> None:
        log.warning("deleting a machine that has no live record", backend=name, machine=id_)
        try:
            await self.backends[name].delete(id_, None)
        except BackendError as error:
            log.warning("could not delete a machine", backend=name, machine=id_, cause=str(error))


async def _unwanted(tx: Transaction, backend: str, listed: Set[str], now: datetime) -> list[str]:
    # Any backend's record counts, since two backends may share an account.
    has_ended = await sweep_store.records_of(tx, listed)
    watched = await sweep_store.watched_orphans(tx, backend)
    verdict = orphans.judge(listed - has_ended.keys(), watched, now)
    sweep_store.watch_orphans(tx, backend, watched, verdict.watched)
    if new := sorted(verdict.watched.keys() - watched.keys()):
        log.warning(
            "found machines that have no record, and will delete them",
            backend=backend,
            count=len(new),
            machines=new[:20],
            after=(now + orphans.GRACE).isoformat(timespec="seconds"),
        )
    # These were given back on purpose, so they need no grace.
    leftovers = [id_ for id_, ended in has_ended.items() if ended]
    return [*verdict.remove, *random.sample(leftovers, min(len(leftovers), LEFTOVERS_PER_PASS))]
