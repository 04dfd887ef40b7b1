"""What replicas hear of each other's ends."""

import asyncio

import pytest

from skerry_chassis import signals
from tests.support.services import running
from tests.support.waiting import PATIENCE, eventually


@pytest.fixture
async def replicas(open_database, monkeypatch):
    """The survivor's subscription has had no hint, and would wait for ever without one."""
    monkeypatch.setattr(signals, "SLOW_SCAN", 10 * PATIENCE)
    monkeypatch.setattr(signals, "PULSE_SECONDS", 0.01)
    monkeypatch.setattr(signals, "SILENT_SECONDS", 10 * PATIENCE)
    survivor, other = [(await open_database("offers")).signals for _ in range(2)]
    with survivor.subscribe("work") as work, survivor.subscribe(signals.PULSE) as pulses:
        relay = asyncio.create_task(survivor.relay())
        await work.wait(PATIENCE)
        await pulses.wait(PATIENCE)
        yield survivor, other, work, pulses
        relay.cancel()


async def test_a_replica_that_falls_silent_makes_the_others_look_again(replicas, monkeypatch):
    survivor, other, work, pulses = replicas
    async with running(other.relay(), other.watch_replicas()):
        await pulses.wait(PATIENCE)
    looked = asyncio.create_task(work.wait(10 * PATIENCE))

    monkeypatch.setattr(signals, "SILENT_SECONDS", 0)
    async with running(survivor.watch_replicas()):
        await eventually(looked.done)


async def test_a_replica_that_stops_has_the_others_look_at_once(replicas, monkeypatch):
    _, other, work, _ = replicas
    monkeypatch.setattr(signals, "FAREWELL_SECONDS", PATIENCE)
    looked = asyncio.create_task(work.wait(10 * PATIENCE))

    await other.bid_farewell()

    await eventually(looked.done)
