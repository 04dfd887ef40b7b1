"""The work queue, on real PostgreSQL."""

import asyncio

import pytest
from sqlalchemy import insert, select, text

from skerry.gateway.v1.gateway_pb2 import User
from skerry_chassis import work as work_module
from skerry_chassis.ids import new_id
from skerry_chassis.tables import last_policy, work
from skerry_chassis.work import LeaseLost, Worker
from tests.support.services import queued, running
from tests.support.waiting import eventually


@pytest.fixture
async def database(open_database):
    return await open_database("metering")


async def wake(database, *keys, payload=None):
    async with database.transaction() as tx:
        for key in keys:
            tx.wake("q", key, payload)


def recorder():
    seen = []

    async def handle(batch):
        seen.append(sorted(batch.keys))

    return seen, handle


async def test_what_has_piled_up_is_one_batch_and_each_key_comes_once(database):
    seen, handle = recorder()
    await wake(database, "a", "b")
    await wake(database, "b", "c")

    await Worker(database, "q", handle).run_once()

    assert seen == [["a", "b", "c"]]
    assert await queued(database, "q") == {}


async def test_a_rolled_back_transaction_wakes_nothing(database):
    with pytest.raises(RuntimeError):
        async with database.transaction() as tx:
            tx.wake("q", "a")
            raise RuntimeError

    assert await queued(database, "q") == {}


async def test_a_key_woken_mid_work_runs_again_with_its_new_payload(database):
    names = []

    async def handle(batch):
        names.append(User.FromString(batch.items[0].payload).name)
        if len(names) == 1:
            await wake(database, "a", payload=User(name="second"))

    worker = Worker(database, "q", handle)
    await wake(database, "a", payload=User(name="first"))

    assert await worker.run_once() == 0
    await worker.run_once()

    assert names == ["first", "second"]
    assert await queued(database, "q") == {}


async def test_a_revisit_waits_for_its_time_or_a_wake(database):
    calls = []

    async def handle(batch):
        calls.append(batch.keys)
        batch.items[0].revisit(3600)

    worker = Worker(database, "q", handle)
    await wake(database, "a")
    await worker.run_once()
    assert await worker.run_once() > 3000
    assert len(calls) == 1

    await wake(database, "a")
    await worker.run_once()
    assert len(calls) == 2


async def test_a_leased_key_goes_to_nobody_else_even_when_woken(database):
    seen, other = recorder()

    async def handle(batch):
        await wake(database, "a", "b")
        await Worker(database, "q", other).run_once()

    await wake(database, "a")
    await Worker(database, "q", handle, lease_seconds=3600).run_once()

    assert seen == [["b"]]


async def test_a_worker_whose_lease_ran_out_commits_nothing(database):
    seen, other = recorder()

    async def stalled(batch):
        await database.execute(text("UPDATE work SET due_at = now()"))
        await Worker(database, "q", other).run_once()
        async with batch.transaction() as tx:
            await tx.execute(insert(last_policy).values(singleton=True, policy=b""))

    await wake(database, "a")
    with pytest.raises(LeaseLost):
        await Worker(database, "q", stalled, lease_seconds=3600).run_once()

    assert seen == [["a"]]
    assert await database.execute(select(last_policy)) == []


async def test_a_slow_handler_keeps_renewing_its_lease(database):
    expiries = set()

    async def renewed_twice():
        expiries.update(*await database.execute(select(work.c.due_at)))
        return len(expiries) >= 3

    await wake(database, "a")
    await Worker(database, "q", lambda _: eventually(renewed_twice), lease_seconds=0.1).run_once()

    assert len(expiries) >= 3


async def test_one_bad_record_delays_no_other(database):
    tries = []

    async def handle(batch):
        tries.append(batch.keys)
        if "bad" in batch.keys:
            raise ValueError("bad record")

    await wake(database, "bad", *map(str, range(127)))
    await Worker(database, "q", handle).run_once()

    assert await database.execute(select(work.c.key, work.c.failures)) == [["bad", 1]]
    assert len(tries) == 1 + 2 * 7


async def test_an_outage_hands_the_batch_back_at_once(database, monkeypatch):
    monkeypatch.setattr(work_module, "HAND_BACK_SECONDS", 90)

    async def fail(batch):
        raise ConnectionError

    seen, handle = recorder()
    await wake(database, "a", "b")

    with pytest.raises(ConnectionError):
        await Worker(database, "q", fail, lease_seconds=3600).run_once()
    await Worker(database, "q", handle).run_once()

    assert seen == [["a", "b"]]


async def test_replicas_share_work_without_overlap(database, open_database):
    seen, handle = recorder()
    keys = [f"{number:03}" for number in range(300)]
    await wake(database, *keys)
    replicas = [await open_database("metering") for _ in range(3)]

    async with running(*(Worker(one, "q", handle, batch_size=7).run() for one in replicas)):
        await eventually(lambda: sum(map(len, seen)) >= len(keys))

    assert sorted(key for batch in seen for key in batch) == keys


async def test_a_hint_reaches_another_replica_by_notify(database, open_database):
    other = await open_database("metering")
    with other.signals.subscribe("news") as hints, other.signals.subscribe("other") as unrelated:
        async with running(database.signals.relay(), other.signals.relay()):
            await hints.wait()  # Connecting hints everything.
            await unrelated.wait()
            bystander = asyncio.create_task(unrelated.wait())

            async with database.transaction() as tx:
                tx.announce(["news"])

            async with asyncio.timeout(25):  # Before the slow scan would end the wait.
                await hints.wait()
            assert not bystander.done()
            bystander.cancel()


async def test_a_worker_that_is_stopped_as_its_claim_commits_hands_the_keys_back(
    open_database, monkeypatch
):
    monkeypatch.setattr(work_module, "HAND_BACK_SECONDS", 90)
    database, handled = await open_database("runs"), []
    async with database.transaction() as tx:
        tx.wake("queue", "key")

    async def handle(batch):
        handled.extend(batch.keys)

    async def execute_and_stop(*arguments):
        monkeypatch.setattr(database, "execute", execute)
        rows = await execute(*arguments)
        stopped.cancel()
        await asyncio.sleep(0)
        return rows

    execute = database.execute
    monkeypatch.setattr(database, "execute", execute_and_stop)
    stopped = asyncio.create_task(Worker(database, "queue", handle, lease_seconds=900).run_once())
    await asyncio.wait([stopped])
    assert stopped.cancelled()

    await Worker(database, "queue", handle).run_once()
    assert handled == ["key"]


async def test_a_key_in_a_long_queue_is_found_without_walking_the_queue(database):
    """The planner last saw it empty, after a burst."""
    await database.execute(text("ALTER TABLE work SET (autovacuum_enabled = off)"))
    await wake(database, *(new_id() for _ in range(5000)))
    await database.execute(text("DELETE FROM work"))
    await database.execute(text("VACUUM ANALYZE work"))
    await wake(database, *(new_id() for _ in range(5000)))
    read = text("SELECT pg_stat_get_xact_tuples_returned(to_regclass(:index))")

    async def finish_counting(batch):
        async with database.transaction() as tx:
            indexes = [{"index": name} for name in ("work_pkey", "work_due")]
            before = sum([(await tx.execute(read, index))[0][0] for index in indexes])
            assert await batch._finish(tx) == 10
            counts.append(sum([(await tx.execute(read, one))[0][0] for one in indexes]) - before)

    counts = []
    await Worker(database, "q", finish_counting, batch_size=10).run_once()

    assert 0 < counts[0] <= 30


async def test_a_wake_that_commits_while_the_batch_is_being_finished_is_kept(database):
    await wake(database, "a")
    waiting = text("SELECT count(*) FROM pg_locks WHERE NOT granted")

    async def is_blocked():
        return (await database.execute(waiting))[0][0]

    async def finish_behind_a_wake(batch):
        async with database.transaction() as tx:
            await tx.execute(text("UPDATE work SET wakes = wakes + 1"))
            finishing = asyncio.create_task(batch.finish())
            await eventually(is_blocked)
        outcomes.extend(await asyncio.gather(finishing, return_exceptions=True))

    outcomes = []
    await Worker(database, "q", finish_behind_a_wake).run_once()

    assert outcomes == [None]
    assert list(await queued(database, "q")) == ["a"]


@pytest.mark.parametrize(("keys", "gathers"), [(3, False), (4, True), (9, True), (10, False)])
async def test_only_a_stream_of_keys_that_is_kept_up_with_is_left_to_gather(
    database, monkeypatch, keys, gathers
):
    monkeypatch.setattr(work_module, "GATHER_SECONDS", 1234)
    real_sleep, steps = asyncio.sleep, []

    async def sleep(seconds):
        if 1000 < seconds <= 1234:
            steps.append("gather")
        else:
            await real_sleep(seconds)

    async def handle(batch):
        steps.append(len(batch.keys))
        if len(steps) == 1:
            await wake(database, "next")

    monkeypatch.setattr(asyncio, "sleep", sleep)
    await wake(database, *map(str, range(keys)))

    async with running(Worker(database, "q", handle, batch_size=10).run()):
        await eventually(lambda: 1 in steps)

    assert steps[: steps.index(1)] == ([keys, "gather"] if gathers else [keys])
