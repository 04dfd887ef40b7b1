"""The order of the line, what is rented for it, and that a plan foretells both."""

import asyncio
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from skerry.fleets.v1 import plan_pb2
from skerry.fleets.v1.internal_pb2 import AllocationRequest
from skerry.offers.v1.offers_pb2 import Constraints
from skerry_chassis.times import to_timestamp
from skerry_fleets import fairness, templates
from skerry_fleets.decisions import Place
from skerry_fleets.market import Market
from skerry_fleets.model import Fleet
from skerry_fleets.placement import Pass
from skerry_fleets.quotes import Quotes
from skerry_fleets.run_plans import plan_run
from skerry_spec.fitting import AUTO, Size
from tests.fleets.cloud import Offers
from tests.fleets.hosts import NOON, host, place, request, snapshot
from tests.fleets.world import fleet_spec
from tests.offers.tables import CONSTRAINTS, varied_rows

OVERDUE = fairness.PATIENCE.total_seconds()
MARKET = Market(Offers(list(varied_rows(3, 300))))


def placed(requests, hosts):
    decided = place(requests, hosts)
    return {one.request.id: one.host.instance.name for one in decided if isinstance(one, Place)}


def holding(name, count):
    held = frozenset(f"g{number}" for number in range(count))
    size = Size(count * 1000, count * 4 * 2**30, count)
    return replace(host(name, gpus=8, blocks=AUTO), held=size, held_gpus=held, job_count=count)


def test_priority_comes_before_age():
    line = [request("old", 8, age=99), request("urgent", 8, priority=1)]

    assert placed(line, [host()]) == {"urgent": "a"}


def test_small_jobs_fill_busy_hosts_so_that_a_whole_one_stays_free():
    line = [request("two", gpu="2", age=3), request("one", gpu="1", age=2), request("all", gpu="8")]
    hosts = [holding("empty", 0), holding("half", 4), holding("nearly", 7)]

    assert placed(line, hosts) == {"two": "half", "one": "nearly", "all": "empty"}


def test_a_small_job_passes_a_large_one_only_until_that_is_overdue():
    def passes(age, hosts):
        return placed([request("large", gpu="8", age=age), request("small", gpu="1")], hosts)

    assert passes(OVERDUE - 1, [holding("a", 3)]) == {"small": "a"}
    assert passes(OVERDUE, [holding("a", 3)]) == {}
    assert passes(OVERDUE, [holding("a", 3), holding("b", 5)]) == {"small": "b"}
    assert passes(OVERDUE * 2, [holding("a", 3), holding("b", 5)]) == {}


def test_what_could_never_fit_keeps_no_room():
    line = [request("huge", gpu="16", age=OVERDUE * 99), request("small", gpu="1")]

    assert placed(line, [holding("a", 3)]) == {"small": "a"}


async def test_a_stream_of_small_jobs_does_not_starve_a_large_one(world):
    await world.apply(nodes=1, blocks="auto", resources={"gpu": "H100:8"})
    small = [await world.submit("1") for _ in range(4)]
    await world.wait(1, steps=1)
    large = await world.submit("8")

    for _ in range(8):
        small.append(await world.submit("1"))
        await world.wait(OVERDUE / 2, steps=1)
        await world.stop(small.pop(0))

    assert await world.told(large) == "granted"


async def test_requests_share_a_new_machine_and_one_on_its_way_counts(world):
    await world.apply(nodes="0..9", blocks="auto", resources={"gpu": "H100:8"})
    jobs = [await world.submit("2") for _ in range(3)]
    await world.settle(without=["gateway"])
    jobs.append(await world.submit("2"))
    await world.settle(without=["gateway"])
    assert len(world.provider.made) == 1
    assert (await world.update(jobs[-1])).awaits_machine

    jobs.append(await world.submit("2"))
    await world.settle()

    assert (len(world.provider.made), {await world.told(job) for job in jobs}) == (2, {"granted"})


async def test_a_fleet_full_of_the_wrong_machines_swaps_one_for_an_overdue_run(world):
    await world.apply(nodes="0..1", idle_duration="off")
    small = await world.submit()
    await world.settle()
    await world.stop(small)
    job = await world.submit("A100")

    await world.wait(OVERDUE + 60, steps=6)

    assert (await world.told(job), len(world.provider.machines)) == ("granted", 1)


async def test_a_fleet_of_a_fixed_size_with_the_wrong_machine_refuses_the_run(world):
    await world.apply(nodes=1)
    await world.settle()

    (refusal,) = await world.planner.refusals([request(gpu="A100")])

    assert "has no GPU" in refusal and "`nodes: 1..2`" in refusal


async def test_machines_that_cannot_hold_a_run_are_not_rented_for_ever(world):
    await world.apply(nodes="0..5", idle_duration="1m")
    job = await world.submit(container_key="image")

    await world.wait(1800, steps=12)

    assert (len(world.provider.made), world.provider.machines) == (2, {})
    assert "has no Docker engine" in (await world.update(job)).waiting
    plain = await world.submit()
    await world.settle()
    assert await world.told(plain) == "granted"


async def test_replicas_spread_over_hosts_that_stay_up_and_rent_nothing_for_it(world):
    await world.apply(nodes="0..9", blocks="auto", resources={"gpu": "H100:8"})
    for gpus in ("5", "4", "8"):
        last = await world.submit(gpus)
        await world.settle()
    await world.stop(last)

    for _ in range(4):
        await world.submit("1", spread_key="web")
    await world.settle()

    assert [host.job_count for host in await world.hosts()] == [3, 3, 0]


def cloud_fleet(number, constraints, blocks, most):
    spec = fleet_spec(f"f{number}", nodes=f"0..{most}", blocks=blocks)
    spec.MergeFrom(type(spec)(**fields_of(constraints)))
    return templates.with_template(Fleet(spec.name, "main", spec.name, "me", NOON), spec, [])


def fields_of(constraints):
    return {name: getattr(constraints, name) for name in Constraints.DESCRIPTOR.fields_by_name}


def scheduled(state):
    """As the scheduler goes about it."""
    quotes = Quotes()
    for _ in range(len(state.waiting) + 2):
        walk = Pass(state, quotes)
        decisions = walk.run()
        asyncio.run(MARKET.quote(walk.questions, quotes))
    return decisions[-1], walk.launches


@settings(max_examples=150)
@given(
    st.lists(CONSTRAINTS, min_size=1, max_size=4),
    st.lists(
        st.tuples(CONSTRAINTS, st.sampled_from([1, 2, "auto", "shared"]), st.integers(1, 2)),
        max_size=5,
    ),
    st.lists(st.integers(0, 8), max_size=2),
)
def test_a_plans_first_available_offer_is_what_placement_picks(runs, shapes, own):
    *line, last = [
        AllocationRequest(
            id=f"r{n}", project="main", create_time=to_timestamp(NOON), **fields_of(run)
        )
        for n, run in enumerate(runs)
    ]
    fleets = [cloud_fleet(number, *shape) for number, shape in enumerate(shapes)]
    hosts = [holding(f"own-{number}", count) for number, count in enumerate(own)]

    plan = asyncio.run(plan_run(snapshot(line, hosts, fleets), last, MARKET.quote))
    decision, launches = scheduled(snapshot([*line, last], hosts, fleets))

    first = next((offer for offer in plan.offers if offer.available), None)
    rented = [(one.fleet.name, one.offer) for one in launches if one.request is last]
    target = decision.host if isinstance(decision, Place) else decision.awaited
    if rented:
        assert (plan.outcome, [(plan.fleet, first)]) == (plan_pb2.PLAN_OUTCOME_LAUNCH, rented)
    elif target:
        assert (plan.fleet, first.instance) == (target.fleet.name, target.instance.name)
    else:
        assert first is None
        assert plan.outcome in (plan_pb2.PLAN_OUTCOME_WAIT, plan_pb2.PLAN_OUTCOME_REFUSE)


def test_an_exact_fit_comes_first_and_then_the_host_with_the_most_jobs():
    one_big, many_small = replace(holding("one-big", 6), job_count=1), holding("many-small", 4)

    assert placed([request(gpu="2")], [many_small, one_big]) == {"r": "one-big"}
    assert placed([request(gpu="1")], [one_big, many_small]) == {"r": "many-small"}
