"""What a seed means: for each round, an endless sequence of work and faults, with their times."""

import random
from typing import NamedTuple

from tests.soak.faults import KINDS, Harm, Kind
from tests.soak.workloads import WORKLOADS
from tests.soak.world import HOSTS, PARTS

WORK_PER_FAULT = 2


class Pace(NamedTuple):
    gap: float = 2  # The mean time between faults, in seconds.
    usual: float = 7  # Most faults that last are over by then.
    longest: float = 40  # Enough for a silent host to be lost.


class Fault(NamedTuple):
    time: float
    kind: Kind
    target: str
    seconds: float
    pick: int  # Which of several processes, machines or clocks.

    def __str__(self):
        length = f" for {self.seconds:.1f} s" if self.seconds else ""
        return f"{self.kind.name} {self.target}{length}"


class Work(NamedTuple):
    time: float
    workload: str
    seed: int


def spared(seed):
    """After the first round these are not killed, so that they live long enough to show a leak."""
    chance = random.Random(seed)
    return {"supervisor", *chance.sample(PARTS[:-2], 2), chance.choice(HOSTS)}


def steps(seed, number, pace):
    chance = random.Random(f"{seed}/{number}")
    # Every third round has only faults that may delay, so that no loss has an excuse.
    kinds = [one for one in KINDS if number % 3 != 2 or one.harm == Harm.NONE]
    immortal = spared(seed) if number > 1 else set()
    now, busy_until = 0, {}
    if number % 3 == 0:  # By chance alone, few silences would last until their host is lost.
        (kind,) = [one for one in KINDS if one.name == "partition"]
        fault = Fault(now, kind, chance.choice(kind.targets), pace.longest, 0)
        busy_until[fault.target, kind.layer] = fault.seconds
        yield fault
    while True:
        now += chance.expovariate((1 + WORK_PER_FAULT) / pace.gap)
        if chance.randrange(1 + WORK_PER_FAULT):
            (name,) = chance.choices(list(WORKLOADS), [one.weight for one in WORKLOADS.values()])
            yield Work(now, name, chance.getrandbits(32))
            continue
        while True:
            fault = _draw(chance, kinds, now, pace)
            place = fault.target, fault.kind.layer
            is_spared = fault.kind.is_fatal and fault.target in immortal
            if busy_until.get(place, 0) <= now and not is_spared:
                break
        busy_until[place] = now + fault.seconds
        yield fault


def _draw(chance, kinds, now, pace):
    (kind,) = chance.choices(kinds, [one.weight for one in kinds])
    longest = pace.longest if chance.random() < 0.1 else pace.usual
    seconds = chance.uniform(0.2, longest) if kind.lasts else 0
    return Fault(now, kind, chance.choice(kind.targets), seconds, chance.getrandbits(16))
