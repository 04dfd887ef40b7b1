"""A task's nodes get their hosts together, or not at all."""

from datetime import timedelta

import pytest

from skerry.fleets.v1 import plan_pb2
from skerry.gateway.v1.internal_pb2 import HostFacts
from skerry_chassis.ids import new_id
from skerry_fleets import fairness
from skerry_fleets.backends.protocol import NoCapacity
from skerry_fleets.model import Instance, InstancePhase
from skerry_fleets.quotes import offer_key
from tests.fleets.hosts import NOON, request

CLUSTER = {"placement": "cluster", "idle_duration": "0s"}


async def submit(world, count=2, gpu="T4", **keys):
    gang = {"node_count": count, "gang_id": new_id(), **keys}
    return [await world.submit(gpu, **gang) for _ in range(count)]


async def told(world, ids):
    return {await world.told(one) for one in ids}


async def regions(world):
    return sorted(host.instance.offer.region for host in await world.hosts())


async def test_with_room_for_one_of_two_nodes_neither_is_placed_and_nothing_is_rented(world):
    await world.apply(nodes="0..2", **CLUSTER)
    other = await world.submit()
    await world.settle()

    gang = await submit(world)
    await world.settle()

    assert (await told(world, gang), len(world.provider.made)) == ({"waiting"}, 1)
    assert "on each of 2 hosts" in (await world.update(gang[0])).waiting
    await world.stop(other)
    await world.wait(30)
    assert await told(world, gang) == {"granted"}


async def test_two_gangs_that_compete_take_turns(world):
    await world.apply(nodes="0..3", **CLUSTER)
    ids = [new_id(), new_id()]
    requests = [await world.submit(node_count=2, gang_id=ids[n % 2]) for n in range(4)]
    first, second = requests[::2], requests[1::2]
    await world.settle()
    assert (await told(world, first), await told(world, second)) == ({"granted"}, {"waiting"})

    for one in first:
        await world.stop(one)
    await world.settle()

    assert await told(world, second) == {"granted"}


async def test_the_first_machine_is_kept_while_the_last_boots(world):
    await world.apply(nodes="0..2", **CLUSTER)
    gang = await submit(world)
    await world.settle(without=["gateway"])
    slow = next(iter(world.provider.machines.values()))
    slow.boots = False

    await world.wait(300)
    assert await told(world, gang) == {"waiting"}
    slow.boots = True
    await world.settle()

    assert (await told(world, gang), len(world.provider.made)) == ({"granted"}, 2)


async def test_a_gang_is_completed_in_the_zone_where_it_has_a_host_as_its_plan_says(world):
    await world.apply(nodes="0..4", placement="cluster")
    dear = await world.submit(regions=["eu-west-1"])
    await world.settle()
    await world.stop(dear)

    plan = await world.planner.plan_run(request(gpu="T4", node_count=2))
    gang = await submit(world)
    await world.settle()

    assert (plan.outcome, plan.launch_count) == (plan_pb2.PLAN_OUTCOME_LAUNCH, 1)
    assert (await told(world, gang), await regions(world)) == ({"granted"}, ["eu-west-1"] * 2)


async def test_hosts_in_two_zones_are_no_cluster(world):
    await world.apply(nodes="0..2", placement="cluster")
    for region in ("eu-west-1", "us-east-1"):
        job = await world.submit(regions=[region])
        await world.settle()
        await world.stop(job)

    gang = await submit(world)
    await world.settle()
    assert await told(world, gang) == {"waiting"}

    await world.wait(400)
    assert (await told(world, gang), len(set(await regions(world)))) == ({"granted"}, 1)


async def test_a_cluster_fills_itself_in_one_zone_even_after_a_stock_out(world, monkeypatch):
    create = world.provider.create

    async def sell_one(order):
        if order.offer.region == "us-east-1" and world.provider.made:
            raise NoCapacity("Sold out.")
        return await create(order)

    with monkeypatch.context() as stock_out:
        stock_out.setattr(world.provider, "create", sell_one)
        await world.apply(nodes=2, placement="cluster", resources={"gpu": "T4:1"})
        await world.wait(60)
        assert await regions(world) == ["us-east-1"]
    await world.wait(240)
    gang = await submit(world)
    await world.settle()

    assert (await told(world, gang), await regions(world)) == ({"granted"}, ["us-east-1"] * 2)


@pytest.mark.parametrize(("nodes", "made"), [("1..2", 3), (2, 4)])
async def test_a_clusters_own_machines_make_way_for_a_gang_once(world, nodes, made):
    await world.apply(nodes=nodes, placement="cluster")
    await world.settle()

    gang = await submit(world)
    await world.wait(900, steps=12)

    assert (await told(world, gang), len(world.provider.made)) == ({"granted"}, made)


async def test_single_jobs_do_not_starve_a_gang(world):
    await world.apply(nodes="0..2", placement="cluster")
    singles = [await world.submit(), await world.submit()]
    await world.settle()
    gang = await submit(world)

    for _ in range(8):
        singles.append(await world.submit())
        await world.stop(singles.pop(0))
        await world.wait(fairness.PATIENCE / timedelta(seconds=3))

    assert await told(world, gang) == {"granted"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"nodes": "0..9"}, "`placement: cluster`"), ({"nodes": "0..2", **CLUSTER}, "2 of the 3")],
)
async def test_a_gang_that_could_never_fit_is_refused(world, keys, words):
    await world.apply(**keys)

    (refusal,) = await world.planner.refusals([request(node_count=3)])
    plan = await world.planner.plan_run(request(node_count=3))

    assert words in refusal and plan.outcome == plan_pb2.PLAN_OUTCOME_REFUSE


@pytest.mark.parametrize(
    ("keys", "then"), [({}, "eu-west-1"), ({"max_price_usd": "0.53"}, "us-east-1")]
)
async def test_an_offer_that_just_failed_a_job_is_its_last_choice(world, keys, then):
    await world.apply()
    cheapest = (await world.planner.plan_run(request(gpu="T4"))).offers[0]

    await world.submit(shunned_offer=offer_key(cheapest), **keys)
    await world.settle()

    assert (cheapest.region, await regions(world)) == ("us-east-1", [then])


@pytest.mark.parametrize(
    ("stated", "hostname", "address"),
    [
        ("", "gpu.example", "10.0.0.5"),
        ("", "192.168.1.5", "192.168.1.5"),
        ("192.168.0.0/16", "10.0.0.5", "192.168.1.5"),
        ("172.16.0.9", "10.0.0.5", "172.16.0.9"),
        ("172.16.0.0/12", "10.0.0.5", ""),
    ],
)
def test_where_the_other_nodes_reach_a_host(stated, hostname, address):
    facts = HostFacts(addresses=["8.8.4.4", "10.0.0.5", "192.168.1.5"]).SerializeToString()
    known = {"hostname": hostname, "packed_facts": facts, "peer_network": stated}

    assert Instance("i", "f", "n", InstancePhase.READY, NOON, **known).peer_address == address
