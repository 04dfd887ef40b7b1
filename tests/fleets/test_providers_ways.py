"""What fleets makes of the ways in which real clouds differ from an ideal one."""

from dataclasses import replace
from datetime import timedelta

import pytest

from skerry.fleets.v1 import fleets_pb2 as api
from skerry.offers.v1.offers_pb2 import CatalogStatus
from skerry_chassis.backends import BackendSettings
from skerry_chassis.ids import new_id
from skerry_fleets.backend_directory import BackendDirectory
from skerry_fleets.backends.protocol import (
    ClusterZoneFull,
    Denied,
    NoCapacity,
    NotYet,
    OfferRefused,
    Order,
    PartialListing,
    RegionUnusable,
)
from tests.fleets.cloud import Crash, Machine
from tests.fleets.test_gangs import submit
from tests.fleets.world import MACHINES, World
from tests.offers.tables import search_of
from tests.support.catalogs import row


def raising(error):
    async def mishap():
        raise error

    return mishap


async def shown(world, **catalog):
    class Market:
        async def catalogs(self):
            return [CatalogStatus(**{"backend": "lab", "offer_count": 1, **catalog})]

    directory = BackendDirectory(world.database, [BackendSettings("lab", "aws", "")], Market())
    return (await directory.list("main"))[0]


async def test_with_no_token_a_create_that_was_cut_off_is_repeated_only_once_listings_can_tell(
    world,
):
    await world.apply()
    world.provider.may_repeat_at_once = False
    world.provider.mishaps["create"] = [raising(Crash())]
    job = await world.submit()

    await world.step("scheduler", "renting", MACHINES)
    await world.restart()
    await world.wait(35)
    assert world.provider.made == []

    await world.wait(10)
    assert [order.is_new for order in world.provider.made] == [False]
    assert await world.told(job) == "granted"


@pytest.mark.parametrize(
    ("refusal", "made"),
    [
        (OfferRefused, [("a100.1", "us-east-1")]),
        (RegionUnusable, [("h100.8", "eu-west-1")]),
        (Denied, []),
    ],
)
async def test_a_refusal_rules_out_as_much_as_it_concerns(world, refusal, made):
    await world.apply(blocks="auto")
    world.provider.mishaps["create"] = [raising(refusal("No."))]
    await world.submit("80GB" if refusal is RegionUnusable else "T4,A100")
    if refusal is OfferRefused:
        world.provider.sold_out = {"t4.1"}

    await world.settle()

    assert [(o.offer.instance_type, o.offer.region) for o in world.provider.made] == made


async def test_a_launch_that_must_wait_is_made_when_its_turn_comes(world):
    await world.apply()
    world.provider.mishaps["create"] = [raising(NotYet("It waits.", timedelta(seconds=60)))]
    await world.submit()

    await world.wait(20)
    assert [host.instance.problem for host in await world.hosts()] == ["It waits."]
    await world.wait(41, steps=1)

    assert [order.is_new for order in world.provider.made] == [True]
    assert (await shown(world)).last_error == ""


async def test_an_offer_whose_machine_dies_before_it_runs_is_not_tried_again(world):
    await world.apply()
    world.provider.stays_pending = True
    await world.submit()
    await world.step("scheduler", "renting", MACHINES)

    world.provider.vanish(world.provider.made[0].id)
    world.provider.recover()
    await world.wait(40, steps=8)

    assert [order.offer.region for order in world.provider.made] == ["us-east-1", "eu-west-1"]
    assert sorted(span.end_estimated for span in await world.machine_spans()) == [False, True]


async def test_a_backends_health_follows_its_calls_and_its_last_error_stays(world):
    assert (await shown(world)).health == api.BACKEND_HEALTH_UNKNOWN
    await world.apply()
    await world.settle()
    assert (await shown(world)).health == api.BACKEND_HEALTH_HEALTHY
    assert (await shown(world, error="Old.")).health == api.BACKEND_HEALTH_DEGRADED
    assert (await shown(world, offer_count=0)).health == api.BACKEND_HEALTH_FAILING

    world.provider.mishaps["create"] = [raising(Denied("Not allowed."))]
    await world.submit()
    await world.wait(100)
    failing = await shown(world)
    assert (failing.health, failing.message) == (api.BACKEND_HEALTH_FAILING, "Not allowed.")

    await world.wait(100)
    mended = await shown(world)
    assert (mended.health, mended.instance_count) == (api.BACKEND_HEALTH_HEALTHY, 1)
    assert (mended.last_error, mended.last_error_time) == ("Not allowed.", failing.last_error_time)


async def test_a_provider_is_tidied_when_a_fleet_has_gone_but_not_while_it_has_orphans(world):
    await world.apply()
    await world.wait(300)
    assert list(map(len, world.provider.tidied)) == [1]

    orphan = new_id()
    world.provider.machines[orphan] = Machine(Order(orphan, None, ""), world.now)
    await world.delete()
    await world.wait(300)
    assert len(world.provider.tidied) == 1

    world.provider.vanish(orphan)
    await world.wait(300)
    assert list(map(len, world.provider.tidied)) == [1, 0]


async def test_a_long_list_of_slow_stock_outs_is_walked_to_its_end(open_database, monkeypatch):
    rows = [row(f"t{n}", "us-east-1", 1 + n, gpu="T4:16:1") for n in range(9)]
    world = World(await open_database("fleets"), monkeypatch, rows)
    await world.restart()
    await world.apply()

    async def slowly_refused():
        world.now += timedelta(seconds=100)
        raise NoCapacity("Sold out.")

    world.provider.mishaps["create"] = [slowly_refused] * 8
    await world.submit()
    await world.settle()

    assert [order.offer.instance_type for order in world.provider.made] == ["t8"]


@pytest.mark.parametrize(("refusal", "kept"), [(ClusterZoneFull, 0), (NoCapacity, 1)])
async def test_a_tasks_first_node_is_given_back_if_another_zone_may_hold_all(world, refusal, kept):
    rows = [row("g4dn.xlarge", "us-east-1", 1, gpu="T4:16:1")]
    world.offers._filters = search_of(rows, backend=BackendSettings("lab", "aws", "")).filters
    await world.apply(placement="cluster")
    world.provider.mishaps["create"] = [None, raising(refusal("No room."))]
    jobs = await submit(world)

    await world.wait(60)
    assert (len(world.provider.made), len(world.provider.machines)) == (1, kept)

    await world.wait(200)
    assert [await world.told(job) for job in jobs] == ["granted"] * 2
    await world.assert_records_match()


async def test_a_machine_costs_what_its_zone_does(world):
    create = world.provider.create

    async def in_a_dearer_zone(order):
        return replace(await create(order), zone="us-east-1b", rate_nanos=700_000_000)

    world.provider.create = in_a_dearer_zone
    await world.apply()
    await world.submit()
    await world.settle()

    (host,), (span,) = await world.hosts(), await world.machine_spans()
    assert (host.instance.offer.price_usd, span.rate_nanos) == ("0.70", 700_000_000)


@pytest.mark.parametrize(("silent", "left"), [("us-east-1", 1), ("eu-west-1", 0)])
async def test_a_region_that_cannot_be_listed_stops_no_sweep_of_another(world, silent, left):
    await world.apply()
    await world.submit()
    await world.settle()
    orphan, whole = new_id(), world.provider.list
    world.provider.machines = {orphan: Machine(Order(orphan, None, ""), world.now)}

    async def partly():
        raise PartialListing("One is down.", await whole(), {silent})

    async def find(id_, offer):
        return None

    world.provider.list, world.provider.find = partly, find
    await world.wait(2400, steps=8)

    assert (world.provider.machines, len(await world.hosts())) == ({}, left)
