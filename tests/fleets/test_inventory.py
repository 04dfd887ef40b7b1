"""The hosts that a pass remembers must be those that the database has."""

from dataclasses import replace

import pytest
from sqlalchemy import text

from skerry_fleets import store
from skerry_fleets.inventory import TRUSTED_SECONDS, Inventory
from tests.fleets.hosts import facts
from tests.fleets.test_allocations import Fleets

_OPEN_TRANSACTION = text("SELECT pg_current_xact_id()")


@pytest.fixture
async def fleets(open_database):
    fleets = Fleets(await open_database("fleets"))
    await fleets.apply("a", "b")
    await fleets.hear(connected=facts(gpus=1))
    return fleets


async def read(inventory, fleets):
    return (await inventory.read(fleets.database, {"main"}))[1]


async def test_only_a_host_that_has_changed_is_read_again(fleets):
    inventory = Inventory()
    await fleets.database.execute(text("UPDATE host_changes SET writer = 1"))
    first, second = await read(inventory, fleets)

    await fleets.create()

    busy, untouched = await read(inventory, fleets)
    assert (first.job_count, busy.job_count) == (0, 1)
    assert untouched is second


async def test_a_change_that_commits_after_a_later_one_is_not_missed(fleets):
    inventory = Inventory()
    first, second = await read(inventory, fleets)

    async with fleets.database.transaction() as slow:
        await slow.execute(_OPEN_TRANSACTION)
        async with fleets.database.transaction() as quick:
            store.save_instance(quick, replace(second.instance, problem="quick"))
        assert [one.instance.problem for one in await read(inventory, fleets)] == ["", "quick"]
        store.save_instance(slow, replace(first.instance, problem="slow"))

    assert [one.instance.problem for one in await read(inventory, fleets)] == ["slow", "quick"]


async def test_a_change_that_was_missed_is_seen_within_a_minute(fleets):
    now = 0
    inventory = Inventory(lambda: now)
    await read(inventory, fleets)
    await fleets.database.execute(text("UPDATE instances SET problem = 'missed'"))
    await fleets.database.execute(text("UPDATE host_changes SET writer = 1"))
    assert [one.instance.problem for one in await read(inventory, fleets)] == ["", ""]

    now = TRUSTED_SECONDS

    assert [one.instance.problem for one in await read(inventory, fleets)] == ["missed", "missed"]
