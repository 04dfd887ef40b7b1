"""Limits and pauses on the calls to a backend."""

import asyncio
from datetime import timedelta

import pytest

from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.backends import bounded
from skerry_fleets.backends.bounded import LONGEST_PAUSE_SECONDS, BoundedBackend
from skerry_fleets.backends.protocol import (
    MachineState,
    OfferRefused,
    Order,
    OutcomeUnknown,
    ProviderMachine,
    RegionUnusable,
    Throttled,
)
from tests.support.waiting import eventually


class Provider:
    """It answers a verb while its gate is open, and first with the errors that are queued."""

    listing_lag = timedelta(0)
    call_limit = timedelta(hours=1)

    def __init__(self):
        self.now = 0.0
        self.calls, self.errors, self.machines = [], [], {}
        self.gates = {verb: asyncio.Event() for verb in ("create", "list", "delete")}
        for gate in self.gates.values():
            gate.set()

    def bounded(self, **limits):
        return BoundedBackend(self, clock=lambda: self.now, **limits)

    async def create(self, order):
        await self._take("create")
        return self.machines.setdefault(order.id, ProviderMachine(order.id, MachineState.PENDING))

    async def list(self):
        seen = tuple(self.machines.values())
        await self._take("list")
        return seen

    async def delete(self, id_, offer):
        await self._take("delete")
        self.machines.pop(id_, None)

    async def _take(self, verb):
        self.calls.append(verb)
        await self.gates[verb].wait()
        if self.errors:
            raise self.errors.pop(0)


@pytest.fixture
def provider():
    return Provider()


def order(id_):
    return Order(str(id_), Offer(), "")


async def test_slow_creates_are_few_at_a_time_and_hold_up_no_delete(provider):
    backend = provider.bounded(concurrent_calls=3, turn_seconds=1000)
    provider.gates["create"].clear()
    creates = asyncio.gather(*(backend.create(order(number)) for number in range(10)))
    await eventually(lambda: provider.calls)

    await backend.delete("old", None)
    assert await backend.list() == ()
    assert provider.calls.count("create") == 3

    provider.gates["create"].set()
    assert len(await creates) == 10


async def test_a_call_that_gets_no_turn_did_nothing(provider):
    backend = provider.bounded(concurrent_calls=1, turn_seconds=0.01)
    provider.gates["create"].clear()
    first = asyncio.create_task(backend.create(order(1)))
    await eventually(lambda: provider.calls)

    with pytest.raises(Throttled):
        await backend.create(order(2))

    provider.gates["create"].set()
    await first
    assert list(provider.machines) == ["1"]


async def test_lookups_share_a_listing_but_never_one_that_began_before_them(provider):
    backend = provider.bounded()
    provider.gates["list"].clear()
    early = asyncio.create_task(backend.find("1", None))
    await eventually(lambda: provider.calls)
    await backend.create(order(1))

    late = asyncio.gather(*(backend.find("1", None) for _ in range(50)))
    provider.gates["list"].set()

    assert await early is None
    assert all(await late)
    assert provider.calls.count("list") == 2


async def test_a_caller_that_leaves_does_not_take_the_listing_from_others(provider):
    backend = provider.bounded()
    provider.gates["list"].clear()
    leaver, stayer = (asyncio.create_task(backend.list()) for _ in range(2))
    await eventually(lambda: provider.calls)

    leaver.cancel()
    provider.gates["list"].set()

    assert await stayer == ()


async def test_a_provider_that_throttles_is_left_alone_for_as_long_as_it_asks(provider):
    backend = provider.bounded()
    provider.errors = [Throttled("Slow down.", timedelta(seconds=30))]
    with pytest.raises(Throttled):
        await backend.create(order(1))

    provider.now = 29
    for call in (backend.create(order(1)), backend.delete("1", None), backend.list()):
        with pytest.raises(Throttled, match="Slow down") as held_back:
            await call
        assert held_back.value.retry_after == timedelta(seconds=1)
    assert provider.calls == ["create"]

    provider.now = 30
    assert (await backend.create(order(1))).id == "1"


async def test_failed_listings_are_tried_ever_more_slowly_up_to_a_limit(provider):
    backend, pauses = provider.bounded(), []
    for _ in range(12):
        provider.errors = [OutcomeUnknown("It is down.")]
        with pytest.raises(OutcomeUnknown):
            await backend.list()
        with pytest.raises(Throttled, match="It is down") as held_back:
            await backend.find("1", None)
        pauses.append(held_back.value.retry_after.total_seconds())
        provider.now += pauses[-1] + 0.001

    assert pauses[:7] == sorted(pauses[:7])
    assert pauses[0] < 1 < LONGEST_PAUSE_SECONDS / 2 < max(pauses) <= LONGEST_PAUSE_SECONDS
    assert await backend.list() == ()


async def test_one_machines_failure_holds_back_no_other(provider):
    backend = provider.bounded()
    provider.errors = [OutcomeUnknown("It is locked.")]

    outcomes = await asyncio.gather(
        *(backend.delete(str(number), None) for number in range(200)), return_exceptions=True
    )

    assert outcomes.count(None) == 199


async def test_a_backends_own_bug_is_an_unknown_outcome_that_quotes_nothing(provider):
    provider.errors = [KeyError("a credential")]
    with pytest.raises(OutcomeUnknown, match=r"^The backend failed with KeyError\. See"):
        await provider.bounded().create(order(1))


async def test_a_backend_that_overruns_its_limit_is_cut_short(provider, monkeypatch):
    monkeypatch.setattr(bounded, "_SLACK", timedelta(0))
    provider.call_limit = timedelta(milliseconds=10)
    provider.gates["create"].clear()
    with pytest.raises(OutcomeUnknown, match="did not answer in time"):
        await provider.bounded().create(order(1))


async def test_refusals_in_a_row_are_taken_for_a_fault_of_the_settings(provider):
    backend = provider.bounded()

    async def kinds_of_refusal(count):
        provider.errors = [OfferRefused("No.") for _ in range(count)]
        orders = [Order(str(n), Offer(), "") for n in range(count + 1)]
        outcomes = await asyncio.gather(*map(backend.create, orders), return_exceptions=True)
        return [type(one) for one in outcomes[:-1]]

    assert await kinds_of_refusal(4) == [OfferRefused] * 4
    assert await kinds_of_refusal(6) == [OfferRefused] * 4 + [RegionUnusable] * 2
