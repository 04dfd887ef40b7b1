"""Seeded days in the life of two fleets, on which anything may happen between any two steps."""

import random
from collections import Counter

import asyncpg
import pytest

from skerry.fleets.v1.internal_pb2 import Grant
from skerry_fleets import host_changes, machines, placement, prospects, store
from tests.fleets.world import STEPS

FLEETS = ("one", "two")


class Day:
    def __init__(self, world, seed):
        self.world, self.chance = world, random.Random(seed)
        self.jobs, self.maxima, self.counts = [], {}, Counter()

    async def live(self, length):
        for name in FLEETS:
            await self.change_fleet(name)
        acts = {
            self.turn: 50,
            self.skip: 8,
            self.submit: 8,
            self.stop: 5,
            self.change_fleet: 2,
            self.delete: 1,
            self.upset_provider: 6,
            self.vanish: 1,
            self.world.restart: 1,
        }
        for _ in range(length):
            await self.chance.choices(list(acts), acts.values())[0]()
            await self.check()
        self.world.provider.recover()
        for _ in range(8):
            await self.world.wait(200, steps=1)
            await self.check()
        await self.world.assert_records_match()
        assert set(await self.world.phases()) <= {"ready", "draining"}, "nothing is stuck"
        for job in self.jobs:
            await self.world.stop(job)
        for name in FLEETS:
            await self.world.delete(name)
        await self.world.wait(200)
        assert (await self.world.hosts(), self.world.provider.machines) == ([], {})

    async def check(self):
        hosts = await self.world.hosts()
        held = await store.allocations_on(self.world.database, [h.instance.id for h in hosts])
        seen = [(a.instance_id, gpu) for a in held for gpu in Grant.FromString(a.packed_grant).gpus]
        assert len(seen) == len(set(seen)), "no GPU has two holders"
        assert all(host.held.within(host.instance.size) for host in hosts), "no host is overbooked"
        recorded = {host.instance.id for host in hosts}
        assert set(self.world.provider.machines) <= recorded, "every machine is on record"
        counts = Counter(host.fleet.name for host in hosts)
        for name, count in counts.items():  # A lowered maximum leaves those that it had.
            assert count <= max(self.maxima[name], self.counts[name]), "no fleet passes its maximum"
        self.counts = counts
        _, remembered = await self.world.inventory.read(self.world.database, {"main"})
        assert set(remembered) == set(hosts), "a pass sees what the database has"

    async def turn(self):
        await self.world.step(self.chance.choice(STEPS))

    async def skip(self):
        await self.world.skip(self.chance.choice([1, 3, 12, 45, 200]))

    async def submit(self):
        gpu = self.chance.choice(["T4", "1", "H100:2", "H100:4", "H100:8"])
        self.jobs.append(await self.world.submit(gpu, priority=self.chance.choice([0, 0, 9])))

    async def stop(self):
        if self.jobs:
            await self.world.stop(self.jobs.pop(self.chance.randrange(len(self.jobs))))

    async def change_fleet(self, name=None):
        name, most = name or self.chance.choice(FLEETS), self.chance.randint(1, 4)
        self.maxima[name] = most
        await self.world.apply(
            name,
            nodes=f"{self.chance.choice([0, 0, 1])}..{most}",
            blocks=self.chance.choice([1, "auto", "shared"]),
            idle_duration=self.chance.choice(["0s", "30s", "5m"]),
        )

    async def delete(self):
        if hosts := await self.world.hosts():
            host = self.chance.choice(hosts)
            await self.world.delete(host.fleet.name, self.chance.choice(["", host.instance.name]))

    async def upset_provider(self):
        provider = self.world.provider
        mishap = self.chance.choice(["fail", "lose", "lose", "crash", self.meanwhile])
        provider.mishaps[self.chance.choice(["create", "create", "delete", "list"])].append(mishap)
        provider.is_stale = self.chance.random() < 0.6
        provider.sold_out = {"t4.1"} if self.chance.random() < 0.2 else set()

    async def meanwhile(self):
        await self.chance.choice([self.delete, self.stop])()
        await self.world.step("scheduler", "instances", "reaper")

    async def vanish(self):
        if ids := list(self.world.provider.machines):
            self.world.provider.vanish(self.chance.choice(ids))


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.faults) for seed in range(2, 60))]
)
async def test_nothing_leaks_is_held_twice_or_passes_its_maximum(world, seed):
    await Day(world, seed).live(700)

    assert len(world.provider.made) > 2, "the day must rent machines to show anything"


def forget_a_lost_reply(monkeypatch):
    monkeypatch.setattr(machines, "unanswered", machines.refused)


def count_one_machine_too_few(monkeypatch):
    headroom = prospects.headroom
    monkeypatch.setattr(prospects, "headroom", lambda fleet, count: headroom(fleet, count - 1))


def overlook_held_gpus(monkeypatch):
    def careless(hosts, capacity=placement.Capacity):
        return capacity(type(h)(h.fleet, h.instance, h.held, job_count=h.job_count) for h in hosts)

    monkeypatch.setattr(placement, "Capacity", careless)


def leave_changes_unnoted(monkeypatch):
    monkeypatch.setattr(host_changes, "note", lambda tx, instance_id: None)


@pytest.mark.parametrize(
    ("plant", "caught_by"),
    [
        (forget_a_lost_reply, "every machine is on record"),
        (count_one_machine_too_few, "no fleet passes its maximum"),
        (overlook_held_gpus, "gpu_holds_pkey"),
        (leave_changes_unnoted, "a pass sees what the database has"),
    ],
)
async def test_a_planted_bug_is_caught(world, monkeypatch, plant, caught_by):
    plant(monkeypatch)

    with pytest.raises((AssertionError, asyncpg.UniqueViolationError), match=caught_by):
        # IDs and delays are random beyond the seed, so any one day may pass the bug by.
        for seed in range(40):
            await Day(world, seed).live(700)
