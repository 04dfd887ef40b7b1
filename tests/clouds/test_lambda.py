import asyncio

import pytest

from skerry.offers.v1 import offers_pb2 as offers
from skerry_fleets.backends.protocol import NoCapacity, NotYet, OutcomeUnknown
from skerry_offers import stock
from skerry_offers.desk import Desk
from skerry_offers.library import Library
from skerry_offers.sharing import Shared
from tests.backends.renting import listed, opened, order_for, rent
from tests.offers.tables import match_request, wanted
from tests.support.services import running
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("cloud", ["lambda"], indirect=True)


async def test_our_key_is_registered_once_and_an_image_can_be_chosen(cloud):
    backend = opened(cloud, images=["gpu-base-24-04"])
    orders = await asyncio.gather(*(rent(backend, cloud.offer) for _ in range(3)))
    await rent(opened(cloud), cloud.offer)

    assert list(cloud.keys.values()) == [orders[0].public_key]
    assert cloud.machine(orders[0].id).request["image"] == {"family": "gpu-base-24-04"}


@pytest.mark.parametrize("tells_stock", [True, False])
async def test_no_launch_is_spent_on_what_is_known_to_be_sold_out(cloud, tells_stock):
    cloud.tells_stock = tells_stock
    cloud.sell_out(cloud.offer)

    with pytest.raises(NoCapacity):
        await opened(cloud).create(order_for(cloud.offer, is_new=True))

    assert len(cloud.launches) == (not tells_stock)


async def test_a_launch_is_not_repeated_while_listings_may_miss_it(cloud):
    backend, order = opened(cloud, listing_lag=3600), order_for(cloud.offer)
    cloud.lose_next_reply()
    with pytest.raises(OutcomeUnknown):
        await backend.create(order)
    cloud.machine(order.id).hidden_for = 100

    await backend.create(order)

    assert cloud.billed() == [order.id]


async def test_a_launch_that_must_wait_its_turn_holds_back_no_listing(cloud, monkeypatch):
    monkeypatch.setattr("skerry_fleets.backends.lambda_cloud.calls.LAUNCH_SECONDS", 10**6)
    backend = opened(cloud)
    first = await rent(backend, cloud.offer)

    with pytest.raises(NotYet, match="waits its turn"):
        await backend.impatient.create(order_for(cloud.offer))

    assert await listed(backend.impatient) == [first.id]
    assert len(cloud.launches) == 1


async def test_offers_follow_what_is_in_stock(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(stock, "LOOK_SECONDS", 0.02)
    library = Library([cloud.settings], tmp_path / "catalogs", Shared(None))
    desk = Desk(library, Shared(None))

    async def when(*states):
        async def matched():
            reply = await desk.match(match_request(wanted(gpu="L4"), wanted()))
            found = reply.demands[0].candidates[0]
            return [(o.region, o.availability) for o in found.offers] == list(states) and reply

        return await eventually(matched)

    free, none = offers.AVAILABILITY_AVAILABLE, offers.AVAILABILITY_NO_CAPACITY
    async with running(library.run()):
        await when(("us-east-1", free), ("us-west-1", free))
        cloud.sell_out(cloud.offer)
        await when(("us-west-1", free), ("us-east-1", none))
        cloud.sold_out.add(("gpu_1x_l4", "us-west-1"))
        miss = (await when(("us-east-1", none), ("us-west-1", none))).demands[0].candidates[0].miss
        assert miss.reason == offers.REJECTION_REASON_NO_CAPACITY, "so that a run waits for it"

        monkeypatch.setattr(stock, "STALE_SECONDS", 0)
        with cloud.outage():
            reply = await when(("us-east-1", free), ("us-west-1", free))
        assert "answered 502" in reply.catalogs[0].stock_error
