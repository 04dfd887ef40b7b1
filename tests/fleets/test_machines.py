"""No machine leaks, goes on stale facts or gets stuck."""

import asyncio

import pytest

from skerry_chassis.ids import new_id
from skerry_chassis.times import utc_now
from skerry_chassis.work import Batch, Item, Worker
from skerry_fleets import orphans, queues, store
from skerry_fleets.backend_health import Health
from skerry_fleets.backends.protocol import Order
from skerry_fleets.queues import SWEEPS
from skerry_fleets.reaper import reap
from skerry_fleets.sweeper import Sweeper
from skerry_fleets.views import show_fleet
from tests.fleets.cloud import Machine
from tests.fleets.world import MACHINES, fleet_spec
from tests.support.services import queued

HOUR = 3600


async def idle_machines(world, count, minimum=0):
    await world.apply(
        nodes={"min": minimum, "target": count, "max": count}, resources={"gpu": "T4"}
    )
    await world.wait(1, steps=1)
    assert await world.phases() == ["ready"] * count
    return [host.instance.id for host in await world.hosts()]


async def shown(world):
    hosts = await world.hosts()
    return show_fleet(await store.find_fleet_by_name(world.database, "main", "pool"), hosts)


@pytest.mark.parametrize("is_stale", [False, True])
@pytest.mark.parametrize("mishap", ["crash", "lose"])
async def test_a_create_that_worked_without_our_hearing_so_rents_one_machine(
    world, mishap, is_stale
):
    await world.apply()
    world.provider.mishaps["create"], world.provider.is_stale = [mishap], is_stale
    job = await world.submit()

    await world.step("scheduler", "renting", MACHINES)
    assert (await world.phases(), len(world.provider.machines)) == (["launching"], 1)
    await world.restart()
    await world.wait(20)

    assert (await world.told(job), len(world.provider.made)) == ("granted", 1)
    await world.assert_records_match()


async def test_after_an_unknown_outcome_nothing_else_is_tried_until_the_machine_is_known_absent(
    world,
):
    await world.apply()
    world.provider.mishaps |= {"create": ["fail"], "list": ["fail"] * 1000}
    job = await world.submit()

    await world.wait(300)
    assert (await world.phases(), world.provider.made) == (["launching"], [])

    world.provider.recover()
    await world.wait(60)
    assert [one.offer.region for one in world.provider.made] == ["eu-west-1"]
    assert (await world.told(job), len(await world.machine_spans())) == ("granted", 1)


async def test_a_stock_out_moves_on_at_once_and_costs_nothing(world):
    await world.apply(nodes="0..1")
    world.provider.sold_out = {"t4.1"}
    job = await world.submit("1")

    await world.settle()

    assert [one.offer.instance_type for one in world.provider.made] == ["a100.1"]
    assert (await world.told(job), len(await world.machine_spans())) == ("granted", 1)


async def test_a_run_that_waits_out_a_stock_out_gets_its_machine(world):
    await world.apply()
    world.provider.sold_out = {"t4.1"}
    job = await world.submit()
    await world.wait(20)
    assert "out of stock" in (await world.update(job)).waiting

    world.provider.recover()
    await world.wait(200)

    assert await world.told(job) == "granted"


async def test_deletes_that_fail_for_an_hour_keep_the_record_and_the_cost(world):
    (machine,) = await idle_machines(world, 1)
    world.provider.undeletable.add(machine)

    await world.wait(HOUR + 300, steps=12)
    assert "It may still cost money. It is protected." in (await shown(world)).instances[0].message
    await world.assert_records_match()

    world.provider.recover()
    await world.wait(20)
    (span,) = await world.machine_spans()
    assert (await world.hosts(), world.provider.machines) == ([], {})
    assert span.end_time.seconds - span.start_time.seconds > HOUR


@pytest.mark.parametrize("steps", [(), ("scheduler",), ("scheduler", "renting")])
async def test_a_run_that_arrives_while_its_fleet_is_deleted_rents_nothing(world, steps):
    await idle_machines(world, 1)
    await world.apply(nodes="0..2")
    early = await world.submit("A100")
    await world.step(*steps)

    await world.delete()
    late = await world.submit()
    await world.wait(60)

    assert (await world.told(early), await world.told(late)) == ("waiting", "waiting")
    assert (len(world.provider.made), world.provider.machines, await world.hosts()) == (1, {}, [])


async def test_a_fleet_deleted_during_a_create_deletes_what_it_makes(world):
    await world.apply()
    world.provider.mishaps["create"] = [world.delete]
    await world.submit()

    await world.wait(120)

    assert (len(world.provider.made), world.provider.machines, await world.hosts()) == (1, {}, [])


async def test_a_fleet_deleted_in_use_keeps_its_machine_until_the_job_ends(world):
    await world.apply()
    job = await world.submit()
    await world.settle()

    await world.delete()
    await world.wait(HOUR)
    assert (await world.phases(), await world.told(job)) == (["draining"], "granted")

    await world.stop(job)
    await world.wait(20)
    assert world.provider.machines == {}
    assert await store.find_fleet_by_name(world.database, "main", "pool") is None


async def test_a_job_that_lands_after_the_idle_time_but_before_the_verdict_keeps_its_host(world):
    await idle_machines(world, 1)
    await world.skip(301)
    job = await world.submit()

    await world.step("scheduler", "reaper")
    await world.wait(HOUR)

    assert (await world.told(job), world.provider.deletes) == ("granted", [])


@pytest.mark.parametrize("steps", [("reaper",), ("reaper", "instances", "gateway")])
async def test_a_job_that_comes_between_the_verdict_and_the_delete_gets_another_host(world, steps):
    (old,) = await idle_machines(world, 1)
    await world.skip(301)
    await world.step(*steps)

    job = await world.submit()
    await world.wait(20)

    assert (await world.update(job)).granted.instance_id not in ("", old)
    await world.assert_records_match()


async def test_two_replicas_that_reap_at_once_leave_the_minimum(world):
    await idle_machines(world, 4, minimum=2)
    fleet_id = (await world.hosts())[0].fleet.id
    await world.skip(301)

    def unleased():
        batch = Batch(world.database, queues.REAPER, new_id(), [Item(fleet_id, b"", 0, 0)])
        batch.transaction = world.database.transaction
        return batch

    await asyncio.gather(*(reap(unleased()) for _ in range(4)))
    await world.wait(20)

    assert (await world.phases(), len(world.provider.made)) == (["ready"] * 2, 4)


async def test_an_idle_machine_that_the_provider_already_removed_holds_up_no_other(world):
    gone, *others = await idle_machines(world, 4, minimum=1)
    await world.skip(301)
    await world.step("reaper", "instances", "gateway")
    leaving = [h.instance.id for h in await world.hosts() if h.instance.phase == "deleting"]
    world.provider.vanish(leaving[0])

    await world.skip(11)
    await world.step(*[MACHINES] * 3)

    assert (len(leaving), await world.phases()) == (3, ["ready"])
    await world.wait(120)
    assert (await shown(world)).pending_count == 0
    assert {one.id for one in world.provider.made} == {gone, *others}
    await world.assert_records_match()


@pytest.mark.parametrize("mishap", ["lose", "crash"])
async def test_a_delete_delivered_twice_ends_one_span(world, mishap):
    (machine,) = await idle_machines(world, 1)
    world.provider.mishaps["delete"] = [mishap]

    await world.wait(400, steps=8)

    assert world.provider.deletes == [machine, machine]
    assert [span.HasField("end_time") for span in await world.machine_spans()] == [True]


@pytest.mark.parametrize("count", [20, pytest.param(200, marks=pytest.mark.faults)])
async def test_one_delete_that_fails_delays_no_other(world, count):
    stuck, *_ = await idle_machines(world, count)
    world.provider.undeletable.add(stuck)

    await world.wait(301, steps=1)

    assert list(world.provider.machines) == [stuck]
    await world.assert_records_match()


@pytest.mark.parametrize("steps", range(7))
async def test_a_stop_at_any_step_of_provisioning_leaves_no_machine(world, steps):
    await world.apply()
    job = await world.submit()
    await world.step(
        *["scheduler", "renting", MACHINES, "instances", "gateway", "scheduler"][:steps]
    )

    await world.stop(job)
    await world.wait(400, steps=8)

    assert await world.told(job) == ("granted" if steps == 6 else "withdrawn")
    assert (await world.hosts(), world.provider.machines) == ([], {})


async def test_a_run_that_never_found_room_can_be_stopped(world):
    await world.apply(nodes="0..1")
    first, second = await world.submit(), await world.submit()
    await world.wait(HOUR)

    await world.stop(second)
    await world.stop(first)
    await world.wait(400)

    assert (await world.told(second), len(world.provider.made)) == ("withdrawn", 1)


@pytest.mark.parametrize(
    ("flaw", "phase"), [("stays_pending", "launching"), ("boots", "enrolling")]
)
async def test_a_machine_that_never_comes_up_is_replaced_at_its_deadline(world, flaw, phase):
    await world.apply(nodes="0..1")
    setattr(world.provider, flaw, flaw != "boots")
    job = await world.submit()
    await world.wait(600)
    assert await world.phases() == [phase]

    await world.skip(601)
    await world.step(MACHINES)
    world.provider.recover()
    await world.wait(20)

    assert await world.told(job) == "granted"
    assert [one.offer.region for one in world.provider.made] == ["us-east-1", "eu-west-1"]
    await world.assert_records_match()


async def test_a_vanished_machine_interrupts_its_job_and_is_replaced_up_to_the_minimum(world):
    (machine,) = await idle_machines(world, 1, minimum=1)
    job = await world.submit()
    await world.wait(20)

    world.provider.vanish(machine)
    await world.wait(60, steps=6)

    assert (await world.told(job), await world.phases()) == ("lost", ["ready"])
    await world.assert_records_match()


@pytest.mark.parametrize("trouble", ["errors", "omissions"])
async def test_a_listing_that_fails_or_is_incomplete_is_not_absence(world, trouble):
    (machine,) = await idle_machines(world, 1)
    job = await world.submit()
    world.provider.unlisted.add(machine)
    if trouble == "errors":
        world.provider.mishaps["list"] = ["fail"] * 1000
        world.provider.machines[machine].boots = False
        await world.step("scheduler")

    await world.wait(600)

    assert (await world.told(job), world.provider.deletes) == ("granted", [])


async def test_machines_with_no_record_go_a_few_at_a_time_after_their_grace(world):
    (ours,) = await idle_machines(world, 1, minimum=1)
    for id_ in (new_id() for _ in range(7)):
        world.provider.machines[id_] = Machine(Order(id_, None, ""), utc_now())

    await world.wait(orphans.GRACE.total_seconds(), steps=30)
    assert world.provider.deletes == []
    await world.wait(120, steps=2)
    assert len(world.provider.deletes) == orphans.REMOVED_PER_PASS

    await world.wait(900, steps=15)
    assert list(world.provider.machines) == [ours]


async def test_a_target_is_rented_once_and_the_minimum_is_kept(world):
    await idle_machines(world, 3, minimum=1)

    await world.wait(400)
    await world.apply(nodes={"min": 1, "target": 3, "max": 3}, resources={"gpu": "T4"})
    await world.wait(400)

    assert (await world.phases(), len(world.provider.made)) == (["ready"], 3)


async def test_a_lowered_maximum_gives_up_idle_machines_first_as_its_plan_says(world):
    await idle_machines(world, 3)
    job = await world.submit()
    await world.settle()

    plan = await world.planner.plan_fleet("main", fleet_spec(nodes="0..1"))
    await world.apply(nodes="0..1")
    await world.wait(30)

    assert (plan.launch_count, plan.release_count) == (0, 2)
    assert list(world.provider.machines) == [(await world.update(job)).granted.instance_id]


async def test_a_runs_own_idle_duration_and_creation_policy_hold(world):
    await world.apply()
    picky = await world.submit("A100", reuse_only=True)
    brief = await world.submit(idle_duration={"seconds": 30})
    await world.settle()

    await world.stop(brief)
    await world.wait(60)

    assert "creation_policy: reuse" in (await world.update(picky)).waiting
    assert (len(world.provider.made), world.provider.machines) == (1, {})


async def test_a_replica_that_lacks_a_backend_leaves_its_sweep_for_one_that_has_it(open_database):
    database = await open_database("fleets")
    async with database.transaction() as tx:
        tx.wake(SWEEPS, "newer")

    await Worker(database, SWEEPS, Sweeper(database, {}, Health(database)).sweep).run_once()

    assert list(await queued(database, SWEEPS)) == ["newer"]
