"""What fleets relies on in every backend."""

import asyncio

import pytest

from skerry_chassis.clouds import CLOUDS
from skerry_chassis.ids import new_id
from skerry_fleets.backends.opening import TYPES
from skerry_fleets.backends.protocol import (
    BackendError,
    NoCapacity,
    OutcomeUnknown,
)
from tests.backends.providers import start
from tests.backends.renting import listed, opened, order_for, rent, running, until_gone


@pytest.fixture(
    params=[pytest.param(one, marks=[pytest.mark.clouds] * (one in CLOUDS)) for one in TYPES]
)
def provider(request):
    with start(request.param, request) as provider:
        yield provider


@pytest.fixture
def installation():
    return new_id()


@pytest.fixture
def backend(provider, installation):
    return opened(provider, installation)


async def test_a_machine_is_made_found_listed_and_deleted(provider, backend):
    order = order_for(provider.offer)
    assert await backend.find(order.id, order.offer) is None
    assert await listed(backend) == []

    assert (await backend.create(order)).id == order.id
    machine = await running(backend, order)
    assert all([machine.host, machine.port, machine.user])
    assert list(await backend.list()) == [machine]

    await backend.delete(order.id, order.offer)
    await until_gone(backend, order)
    assert await listed(backend) == provider.billed() == []


async def test_a_repeated_create_makes_one_machine_also_after_a_restart(
    provider, backend, installation
):
    order = order_for(provider.offer)
    await asyncio.gather(*(backend.create(order) for _ in range(3)))
    first = await running(backend, order)

    restarted = opened(provider, installation)
    assert (await restarted.create(order)).id == order.id

    assert await running(restarted, order) == first
    assert provider.billed() == [order.id]


async def test_a_lost_reply_is_an_unknown_outcome_and_the_machine_is_found(provider, backend):
    order = order_for(provider.offer)
    provider.lose_next_reply()
    with pytest.raises(OutcomeUnknown):
        await backend.create(order)

    await running(backend, order)
    await backend.create(order)
    assert provider.billed() == [order.id]


async def test_a_stock_out_makes_nothing_and_spares_other_offers(provider, backend):
    provider.sell_out(provider.offer)
    with pytest.raises(NoCapacity, match=r"\w"):
        await backend.create(order_for(provider.offer))

    other = await rent(backend, provider.other_offer)
    assert provider.billed() == [other.id]


async def test_a_stock_out_does_not_hide_a_machine_that_was_made(provider, backend):
    order = await rent(backend, provider.offer)
    provider.sell_out(provider.offer)

    assert (await backend.create(order)).id == order.id


async def test_deleting_what_is_gone_succeeds_and_touches_no_other(provider, backend):
    deleted, taken, kept = [await rent(backend, provider.offer) for _ in range(3)]
    provider.take_back(taken.id)

    for id_ in (deleted.id, deleted.id, taken.id, new_id()):
        await backend.delete(id_, provider.offer)

    await until_gone(backend, deleted)
    await until_gone(backend, taken)
    assert await listed(backend) == provider.billed() == [kept.id]


async def test_a_machine_with_no_record_is_deleted_by_its_id_alone(provider, backend):
    order = await rent(backend, provider.offer)
    assert (await backend.find(order.id, None)).id == order.id

    await backend.delete(order.id, None)

    await until_gone(backend, order)
    assert provider.billed() == []


async def test_another_installations_machine_is_neither_seen_nor_deleted(provider, backend):
    theirs = await rent(opened(provider, new_id()), provider.offer)

    assert await listed(backend) == []
    assert await backend.find(theirs.id, theirs.offer) is None
    await backend.delete(theirs.id, theirs.offer)

    assert provider.billed() == [theirs.id]


async def test_an_outage_is_never_absence_or_success(provider, backend):
    order = await rent(backend, provider.offer)
    with provider.outage():
        with pytest.raises(BackendError):
            await backend.list()
        with pytest.raises(BackendError):
            await backend.find(order.id, order.offer)
        with pytest.raises(BackendError):
            await backend.delete(order.id, order.offer)
        with pytest.raises(BackendError) as failure:
            await backend.create(order)

    assert not isinstance(failure.value, NoCapacity)
    assert await listed(backend) == [order.id]


async def test_calls_at_the_same_time_do_not_disturb_each_other(provider, backend):
    leaving = await asyncio.gather(*(rent(backend, provider.offer) for _ in range(2)))

    *coming, _, _ = await asyncio.gather(
        *(rent(backend, provider.offer) for _ in range(3)),
        *(backend.delete(order.id, order.offer) for order in leaving),
    )

    for order in leaving:
        await until_gone(backend, order)
    assert await listed(backend) == provider.billed() == sorted(order.id for order in coming)
    assert len({(one.host, one.port) for one in await backend.list()}) == 3
