"""Steering runs: load a batch under its locks, decide, and commit."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta

from skerry_chassis import tracing
from skerry_chassis.budgets import Budgets
from skerry_chassis.transaction import Transaction
from skerry_chassis.work import Batch
from skerry_runs import routes, spending, victims
from skerry_runs.crew_store import Crews
from skerry_runs.model import FINISHED, Queue
from skerry_runs.pacing import Pacing
from skerry_runs.rollbacks import roll_back
from skerry_runs.rounds import Rounds
from skerry_runs.serving import Serving
from skerry_runs.specs import Specs
from skerry_runs.starts import end_trace_if_started

CATCHING_UP = timedelta(seconds=15)


async def steer(
    specs: Specs, start_time: datetime, budgets: Callable[[], Budgets], pacing: Pacing, batch: Batch
) -> None:
    items, resting = {item.key: item for item in batch.items}, pacing.resting(time.monotonic())
    for run_id in resting.keys() & items.keys():
        items.pop(run_id).revisit(resting[run_id])
    if not items:
        return
    async with batch.transaction() as tx:
        store = Crews(tx)
        crews = [crew for crew in await store.lock(list(items)) if crew.run.status not in FINISHED]
        spec_of = await specs.of_runs([crew.run for crew in crews], tx)
        for crew in crews:
            spending.enforce(crew, spec_of[crew.run.id])
        informed = start_time + CATCHING_UP
        services = [
            Serving(
                one,
                one.service,
                spec_of[one.run.id],
                informed,
                budgets().obstacle(one.run.project, one.run.user_name, one.now),
            )
            for one in crews
            if one.service
        ]
        await _steer_services(tx, store, specs, services)
        for crew in crews:
            if crew.tally:
                (rounds := Rounds(crew, crew.tally, spec_of[crew.run.id])).steer()
                crew.tally = rounds.tally
            tracing.follow((one.attempt.id, crew.run.trace) for one in crew if store.is_new(one))
            end_trace_if_started(crew)
            store.save(crew)
            if crew.due_time and crew.run.status not in FINISHED:
                items[crew.run.id].revisit((crew.due_time - crew.now).total_seconds())
    for crew in crews:
        pacing.note_pass(crew.run.id, len(crew.tasks), time.monotonic())


async def _steer_services(
    tx: Transaction, store: Crews, specs: Specs, services: list[Serving]
) -> None:
    for one in services:
        if failure := one.review():
            await roll_back(tx, specs, one, failure)
    cuts = [cut for one in services for cut in one.plan()]
    hosts = {replica.host for cut in cuts for replica in cut.candidates if replica.host}
    chosen = victims.choose(cuts, await store.jobs_on(hosts))
    for one in services:
        one.act(chosen)
        one.crew.service, route = routes.publish(one.crew, one.service, one.spec)
        if route:
            tx.wake(Queue.ROUTE, route.run_id, route)
