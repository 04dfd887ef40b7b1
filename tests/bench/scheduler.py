"""The scheduler alone: how quickly one pass places, and how tightly a day is packed."""

import heapq
import itertools
import math
import random
import statistics
from dataclasses import dataclass, field, replace

from skerry_fleets.decisions import Place
from skerry_fleets.sizing import build_of
from skerry_spec.fitting import AUTO, GB, Size
from tests.bench.figures import Figure, median_of, seconds_for
from tests.fleets.hosts import host, place, request

GPUS = 8
DAY_SEEDS = range(5)
ARRIVALS_A_DAY = 2000
IDLE_HOURS = 5 / 60


def measure(_):
    large, small = (_pass_times(count) for count in (10_000, 1000))
    yield median_of("One pass, 10,000 requests on 1,250 hosts", large, "s", 1)
    ratio = statistics.median(large) / statistics.median(small)
    yield Figure("Ten times the requests and hosts", ratio, "x", 15)

    days = [_day(random.Random(seed)) for seed in DAY_SEEDS]
    ours, first = (sum(_host_hours(day, choose) for day in days) for choose in (_ours, _first_fit))
    bound = sum(map(_lower_bound, days))
    note = f"{ours:,.0f} against {first:,.0f}; the lower bound is {bound:,.0f}; {len(days)} days"
    yield Figure("Host-hours, over those of first fit", ours / first, "x", 0.999, note)


def _eight(name):
    return host(name, cpus=96, gpus=GPUS, memory_bytes=1024 * GB, blocks=AUTO)


def _pass_times(count):
    chance = random.Random(count)
    hosts = [_eight(f"h{number}") for number in range(count // GPUS)]
    line = [
        request(
            f"r{n}", chance.randint(1, 12), chance.choice([8, 16, 64, 128]), "1", chance.random()
        )
        for n in range(count)
    ]
    decided, times = [], []
    for _ in range(5):
        build_of.cache_clear()
        times.append(seconds_for(lambda: decided.append(place(line, hosts))))
    assert all(isinstance(one, Place) for one in decided[0])
    return times


def _day(chance):
    """Each job's start, end and GPUs. Most are small and short, and a few run for hours."""
    starts = sorted(chance.uniform(0, 24) for _ in range(ARRIVALS_A_DAY))
    return [
        (
            start,
            start + chance.lognormvariate(-0.5, 1),
            chance.choices([1, 2, 4, 8], [8, 4, 2, 1])[0],
        )
        for start in starts
    ]


@dataclass
class _Rented:
    name: str
    start: float
    end: float = 0
    held: set = field(default_factory=set)
    jobs: int = 0


def _host_hours(day, choose):
    """A host is rented when none has room, and goes five minutes after its last job."""
    every, ends = [], []
    for number, (start, end, gpus) in enumerate(day):
        while ends and ends[0][0] <= start:
            _, _, machine, taken = heapq.heappop(ends)
            machine.held -= taken
            machine.jobs -= 1
        machine = choose([one for one in every if one.end > start], gpus)
        if machine is None:
            every.append(machine := _Rented(f"h{len(every)}", start))
        free = (f"g{n}" for n in range(GPUS) if f"g{n}" not in machine.held)
        machine.held |= (taken := set(itertools.islice(free, gpus)))
        machine.jobs += 1
        machine.end = max(machine.end, end + IDLE_HOURS)
        heapq.heappush(ends, (end, number, machine, taken))
    return sum(one.end - one.start for one in every)


def _first_fit(machines, gpus):
    return next((one for one in machines if len(one.held) + gpus <= GPUS), None)


def _ours(machines, gpus):
    hosts = [
        replace(
            _eight(one.name),
            held=Size(12_000 * len(one.held), 128 * GB * len(one.held), len(one.held)),
            held_gpus=frozenset(one.held),
            job_count=one.jobs,
        )
        for one in machines
    ]
    (decision,) = place([request(gpu=str(gpus))], hosts)
    name = decision.host.instance.name if isinstance(decision, Place) else None
    return next((one for one in machines if one.name == name), None)


def _lower_bound(day):
    """With jobs that could be split and moved at will, and no idle time."""
    changes = sorted(pair for start, end, gpus in day for pair in ((start, gpus), (end, -gpus)))
    in_use = itertools.accumulate(change for _, change in changes)
    return sum(
        math.ceil(gpus / GPUS) * (after - now)
        for gpus, ((now, _), (after, _)) in zip(in_use, itertools.pairwise(changes), strict=False)
    )
