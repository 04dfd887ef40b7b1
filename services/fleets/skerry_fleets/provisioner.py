"""Renting machines from one backend, and deleting them.

Each step reads the record, makes its calls, and then commits what it learnt against the record as
it has become meanwhile. Any step may be cut off, or run twice.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

import grpc
import structlog

from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.offers.v1 import offers_pb2 as offers
from skerry.offers.v1.internal_pb2 import MarkOffersRequest
from skerry_chassis import tracing
from skerry_chassis.database import Database
from skerry_chassis.outages import report
from skerry_chassis.times import utc_now
from skerry_chassis.work import Batch, Item
from skerry_fleets import machines, store
from skerry_fleets.backend_health import Health
from skerry_fleets.backends.protocol import (
    Backend,
    BackendError,
    ClusterZoneFull,
    Denied,
    NoCapacity,
    NoQuota,
    NotYet,
    OfferRefused,
    Order,
    ProviderMachine,
    RegionUnusable,
    Throttled,
)
from skerry_fleets.bookkeeping import commit_machines
from skerry_fleets.deadlines import deadline
from skerry_fleets.gangs import stranded
from skerry_fleets.instances import drain, give_back
from skerry_fleets.machines import Look
from skerry_fleets.membership import way_to
from skerry_fleets.model import ARRIVING, LINKED, Host, Instance, InstancePhase
from skerry_fleets.vault import Renter, Vault

if TYPE_CHECKING:
    from skerry.offers.v1.internal_pb2_grpc import MatchServiceAsyncStub

log = structlog.get_logger()

POLL_SECONDS = 1.0
MARK_SECONDS = 3.0
LONGEST_WAIT_SECONDS = 60.0

_UNLOCATED = (InstancePhase.REQUESTED, InstancePhase.LAUNCHING)

Decision = Callable[[Instance, datetime], Instance]


@dataclass(frozen=True)
class Provisioner:
    database: Database
    vault: Vault
    renter: Renter
    backend: Backend
    marks: "MatchServiceAsyncStub"
    health: Health
    # The only projects that it rents for, or all if empty. It deletes for any.
    projects: Sequence[str] = ()

    async def provision(self, batch: Batch) -> None:
        hosts = {one.instance.id: one for one in await store.hosts_by_id(self.database, batch.keys)}
        if tracing.is_on():
            await self._follow_runs(host.instance for host in hosts.values())
        await asyncio.gather(
            *(self._step(item, hosts[item.key]) for item in batch.items if item.key in hosts)
        )

    async def _follow_runs(self, instances: Iterable[Instance]) -> None:
        """Asking for a machine is a step of the run that it is rented for."""
        new = [one for one in instances if one.phase is InstancePhase.REQUESTED]
        if ids := [one.rented_for for one in new if one.rented_for]:
            tracing.follow(
                (one.id, AllocationRequest.FromString(one.packed_request).traceparent)
                for one in await store.allocations_by_id(self.database, ids)
            )

    async def _step(self, item: Item, host: Host) -> None:
        instance = host.instance
        try:
            if why := machines.why_too_late(instance, utc_now()):
                instance = await self._give_up(instance, why)
            elif instance.phase is InstancePhase.DELETING:
                instance = await self._delete(instance)
            elif instance.phase in _UNLOCATED:
                instance = await (self._look_up if instance.ask_time else self._create)(host)
        except BackendError as error:
            await self._note_failure(instance, str(error))
            item.retry()
            if isinstance(error, Throttled) and error.retry_after:
                item.revisit(min(error.retry_after.total_seconds(), LONGEST_WAIT_SECONDS))
            return
        if instance.phase is InstancePhase.DELETING:
            item.retry()
        elif instance.phase in _UNLOCATED:
            # All on one beat, so that they share a listing.
            item.revisit(POLL_SECONDS - time.time() % POLL_SECONDS)
        elif instance.phase in ARRIVING and (due := deadline(instance)):
            item.revisit((due - utc_now()).total_seconds())

    async def _create(self, host: Host, is_new: bool = True) -> Instance:
        before = host.instance
        if self.projects and host.fleet.project not in self.projects:
            # It was chosen before the limit changed. The offer is not marked, as others may use it.
            why = f"Backend {before.backend} is not open to project {host.fleet.project}."
            ended = await self._commit_if_unchanged(
                before, lambda one, now: give_back(one, now, why)
            )
            return ended or before
        asked = await self._commit_if_unchanged(
            before, lambda one, now: machines.asking(one, now, self.backend.call_limit)
        )
        if asked is None:
            return before  # It is looked at again.

        def if_latest(decide: Decision) -> Decision:
            # If our lease ran out, another replica has asked since, and knows better.
            return lambda one, now: (
                decide(one, now) if one.ask_time == asked.ask_time and not one.span_start else one
            )

        try:
            machine = await self._ask_for(self._order(host, is_new))
        except Throttled:
            await self._commit(asked, if_latest(lambda one, _: machines.unasked(one, before)))
            raise
        except (NoCapacity, NoQuota, Denied) as refusal:
            why = str(refusal)
            await self._mark(asked, why, refusal)
            if isinstance(refusal, ClusterZoneFull):
                await self._give_back_stranded(asked)
            return await self._commit(
                asked, if_latest(lambda one, now: machines.refused(one, before, why, now))
            )
        except BackendError as error:
            why = str(error)
            return await self._commit(
                asked, if_latest(lambda one, now: machines.unanswered(one, before, why, now))
            )
        await self._mark_if_stillborn(asked, machines.seen(asked, machine, utc_now()))
        return await self._commit(asked, lambda one, now: machines.seen(one, machine, now), machine)

    async def _ask_for(self, order: Order) -> ProviderMachine:
        try:
            machine = await self.backend.create(order)
        except BackendError as error:
            if not isinstance(error, NotYet):
                await self.health.launched(order.offer.backend, error)
            raise
        await self.health.launched(order.offer.backend)
        return machine

    async def _mark_if_stillborn(self, old: Instance, new: Instance) -> None:
        """A provider may accept a launch, and only then find that it has no room."""
        if new.phase is InstancePhase.DELETING:
            await self._mark(old, f"It never came to run. {new.farewell}")

    async def _look_up(self, host: Host) -> Instance:
        instance = host.instance
        look = await self._look(instance, utc_now())
        if look.machine is None and machines.was_cut_off(instance):
            # Under the same ID, so it cannot make a second.
            if self.backend.may_repeat_at_once or look.misses(instance):
                return await self._create(host, is_new=False)
            return instance
        if instance.ask_failure and look.misses(instance):
            return await self._give_up(instance, instance.ask_failure)
        await self._mark_if_stillborn(instance, machines.looked_up(instance, look, utc_now()))
        return await self._commit_news(
            instance, lambda one, now: machines.looked_up(one, look, now), look.machine
        )

    async def _delete(self, instance: Instance) -> Instance:
        began, failure = utc_now(), ""
        try:
            await self.backend.delete(instance.id, instance.offer)
        except BackendError as error:
            failure = str(error)
        look = await self._look(instance, began)
        return await self._commit_news(
            instance, lambda one, now: machines.after_delete(one, look, failure, now)
        )

    async def _give_up(self, instance: Instance, why: str) -> Instance:
        await self._mark(instance, why)
        given_up = await self._commit_if_unchanged(
            instance, lambda one, now: give_back(one, now, why)
        )
        return given_up or instance

    async def _give_back_stranded(self, refused: Instance) -> None:
        async with self.database.transaction() as tx:
            await store.lock_capacity(tx)
            hosts, now = await store.hosts_of_fleets(tx, [refused.fleet_id]), utc_now()
            why = "Its zone has no room for the other nodes, so another is to be tried."
            useless = stranded(refused, hosts, await store.waiting_allocations(tx))
            changes = [(one, drain(one.instance, now, why)) for one in useless]
            await commit_machines(tx, changes, now)

    async def _look(self, instance: Instance, began: datetime) -> Look:
        machine = await self.backend.find(instance.id, instance.offer)
        return Look(machine, began, self.backend.listing_lag)

    async def _mark(
        self, instance: Instance, why: str, refusal: BackendError | None = None
    ) -> None:
        """This comes before the record ends, since that makes the scheduler plan again."""
        offer = _mark_for(instance, refusal)
        log.warning(
            "could not rent", backend=offer.backend, instance_type=offer.instance_type, cause=why
        )
        try:
            request = MarkOffersRequest(offers=[offer], message=why, walk=instance.fleet_id)
            await self.marks.MarkOffers(request, timeout=MARK_SECONDS)
        except grpc.aio.AioRpcError as error:
            report("marking an offer", error)  # At worst the offer is tried once more.

    async def _note_failure(self, instance: Instance, problem: str) -> None:
        await self._commit_news(
            instance, lambda one, _: one if one.phase in LINKED else replace(one, problem=problem)
        )

    def _order(self, host: Host, is_new: bool) -> Order:
        instance, fleet = host.instance, host.fleet
        return Order(
            instance.id,
            offers.Offer.FromString(instance.packed_offer),
            self.renter.public_key,
            fleet.project,
            fleet.name,
            cluster=fleet.id if fleet.is_cluster else "",
            tags=instance.tags,
            host_key=self.renter.host_key(instance.id),
            is_new=is_new,
        )

    async def _commit_news(
        self, known: Instance, decide: Decision, machine: ProviderMachine | None = None
    ) -> Instance:
        """Most polls bring none, and cost no transaction."""
        if decide(known, utc_now()) == known:
            return known
        return await self._commit(known, decide, machine)

    async def _commit_if_unchanged(self, known: Instance, decide: Decision) -> Instance | None:
        async with self.database.transaction() as tx:
            await store.lock_capacity(tx)
            (host,), now = await store.hosts_by_id(tx, [known.id]), utc_now()
            if host.instance != known:
                return None
            new = decide(known, now)
            await commit_machines(tx, [(host, new)], now)
        return new

    async def _commit(
        self, known: Instance, decide: Decision, machine: ProviderMachine | None = None
    ) -> Instance:
        async with self.database.transaction() as tx:
            await store.lock_capacity(tx)
            (host,), now = await store.hosts_by_id(tx, [known.id]), utc_now()
            if host.instance.phase is InstancePhase.TERMINATED:
                return host.instance  # Should it exist after all, a sweep removes it.
            new = decide(host.instance, now)
            if machine and new.access_version != host.instance.access_version:
                way = way_to(machine, self.renter.private_key, self.renter.host_key(new.id))
                self.vault.keep_access(tx, host.fleet, new, way)
            await commit_machines(tx, [(host, new)], now)
        return new


def _mark_for(instance: Instance, refusal: BackendError | None = None) -> offers.Offer:
    offer = offers.Offer.FromString(instance.packed_offer)
    if isinstance(refusal, Denied) and not isinstance(refusal, OfferRefused):
        # Every other offer of the region, or of the backend, would fail alike.
        region = offer.region if isinstance(refusal, RegionUnusable) else ""
        offer = offers.Offer(backend=offer.backend, region=region)
    offer.available, offer.availability = False, offers.AVAILABILITY_FAILED
    if isinstance(refusal, NoCapacity):
        offer.availability = offers.AVAILABILITY_NO_CAPACITY
    elif isinstance(refusal, NoQuota):
        offer.availability = offers.AVAILABILITY_NO_QUOTA
    return offer
