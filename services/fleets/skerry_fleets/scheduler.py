"""Passes of the scheduler: load all waiting requests, place them, and book the result."""

from collections.abc import Iterable, Mapping

from skerry.fleets.v1.internal_pb2 import AllocationRequest, AllocationUpdate, Grant
from skerry_chassis import tracing
from skerry_chassis.database import Database
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_chassis.work import Batch
from skerry_fleets import store
from skerry_fleets.allocations import booked, kept_waiting
from skerry_fleets.bookkeeping import (
    commit_allocation,
    commit_fleet,
    commit_instance,
    request_instance,
)
from skerry_fleets.decisions import Decision, Launch, Place, Undecided, Wait
from skerry_fleets.instances import drain
from skerry_fleets.inventory import TRUSTED_SECONDS, Inventory
from skerry_fleets.market import Market
from skerry_fleets.model import Allocation
from skerry_fleets.placement import Pass, Snapshot
from skerry_fleets.purse import Purse, Purses
from skerry_fleets.queues import RENTING, tell_runs
from skerry_fleets.quotes import Quotes

# Nothing tells us when a mark lapses or a catalog changes, so what waits for one looks again.
LOOK_AGAIN_SECONDS = 10.0
AFTER_FAILURE_SECONDS = 1.0


class Scheduler:
    """Two workers run the same pass. Only one waits for prices, so they never delay a booking."""

    def __init__(
        self, database: Database, inventory: Inventory, market: Market, purse: Purses = Purse
    ) -> None:
        self._inventory = inventory
        self._purse = purse
        self._database = database
        self._market = market
        # Good enough to say why a request waits, but too old to rent by.
        self._last_quotes = Quotes()
        self._last_priced: set[str] = set()

    async def place(self, batch: Batch) -> None:
        """Book the room that there is, and leave to `rent` whatever depends on prices."""
        async with batch.transaction() as tx:
            done = await self._commit_pass(tx, self._last_quotes, may_launch=False)
            if done.questions:
                tx.wake(RENTING, "pass")
            if done.leaves_waiting:
                for item in batch.items:  # Or a change that the inventory missed would wake nobody.
                    item.revisit(TRUSTED_SECONDS)

    async def rent(self, batch: Batch) -> None:
        snapshot, _ = await self._load(self._database)
        quotes = Quotes()
        rehearsal = Pass(snapshot, quotes)
        self._follow_newly_priced(rehearsal.run())
        if not rehearsal.questions:
            return
        await self._market.quote(rehearsal.questions, quotes)
        self._last_quotes = quotes
        async with batch.transaction() as tx:
            done = await self._commit_pass(tx, quotes, may_launch=True)
            (item,) = batch.items
            if any(
                quotes.of(one.run, fleet) is None for one in done.questions for fleet in one.fleets
            ):
                item.revisit(0)
            elif done.questions:
                item.revisit(AFTER_FAILURE_SECONDS if quotes.failed else LOOK_AGAIN_SECONDS)

    def _follow_newly_priced(self, decisions: Iterable[Decision]) -> None:
        """One that waits is priced again and again, which would swell its trace without end."""
        if tracing.is_on():
            priced = [one.request for one in decisions if isinstance(one, Undecided)]
            known, self._last_priced = self._last_priced, {one.id for one in priced}
            tracing.follow((one.id, one.traceparent) for one in priced if one.id not in known)

    async def _load(self, reader: store.Reader) -> tuple[Snapshot, dict[str, Allocation]]:
        waiting = {one.id: one for one in await store.waiting_allocations(reader)}
        requests = [AllocationRequest.FromString(one.packed_request) for one in waiting.values()]
        projects = {request.project for request in requests}
        projects |= {fleet.project for fleet in await store.fleets_wanting_machines(reader)}
        if not projects:
            return Snapshot(utc_now(), (), ()), waiting
        fleets, hosts = await self._inventory.read(reader, projects)
        wasted = await store.wasted_hosts(reader) if any(one.is_cloud for one in fleets) else []
        counts = await store.replica_counts(reader, {one.spread_key for one in requests} - {""})
        return Snapshot(utc_now(), fleets, hosts, requests, wasted, counts, self._purse()), waiting

    async def _commit_pass(self, tx: Transaction, quotes: Quotes, *, may_launch: bool) -> Pass:
        await store.lock_capacity(tx)
        snapshot, waiting = await self._load(tx)
        walk = Pass(snapshot, quotes, may_launch=may_launch)
        for decision in walk.run():
            _commit_decision(tx, decision, waiting, snapshot)
        for launch in walk.launches:
            _commit_launch(tx, launch, snapshot)
        for fleet in walk.changed_fleets:
            commit_fleet(tx, fleet)
        for host in walk.replaced:
            farewell = "A run has long been waiting for another kind of machine in its place."
            leaving = drain(host.instance, snapshot.now, farewell)
            commit_instance(tx, host.fleet, host.instance, leaving, snapshot.now)
        return walk


def _commit_decision(
    tx: Transaction, decision: Decision, waiting: Mapping[str, Allocation], snapshot: Snapshot
) -> None:
    old = waiting[decision.request.id]
    if isinstance(decision, Place):
        tracing.follow([(old.id, decision.request.traceparent)])
        new = booked(old, decision, snapshot.now)
        store.hold_gpus(tx, new, decision.share.held_gpus)
        tell_runs(tx, AllocationUpdate(id=new.id, granted=Grant.FromString(new.packed_grant)))
        commit_allocation(tx, old, new)
    elif isinstance(decision, Wait) and (new := kept_waiting(old, decision)) != old:
        tracing.follow([(old.id, decision.request.traceparent)])
        update = AllocationUpdate(
            id=old.id,
            waiting=decision.reason,
            awaits_machine=decision.awaited is not None,
            awaits_money=decision.is_for_money,
        )
        tell_runs(tx, update)
        commit_allocation(tx, old, new)


def _commit_launch(tx: Transaction, launch: Launch, snapshot: Snapshot) -> None:
    request = launch.request
    request_instance(
        tx,
        launch.fleet,
        launch.offer,
        launch.name,
        request.idle_duration if request and request.HasField("idle_duration") else None,
        request.tags if request else {},
        snapshot.now,
        rented_for=request.id if request else None,
        for_target=launch.for_target,
    )
