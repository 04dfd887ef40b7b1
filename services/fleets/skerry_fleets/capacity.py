"""An index of free capacity, which finds the best fit without looking at every host."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum

from skerry_fleets.demands import Demand, Fit
from skerry_fleets.model import ARRIVING, Host
from skerry_fleets.sizing import build_of
from skerry_fleets.suitability import is_picked, takes_work
from skerry_spec.fitting import Room, Share, Size, share_of

# Free GPUs, CPU and memory, and then the slot's number.
_Entry = tuple[int, int, int, int]


class Tier(IntEnum):
    """Room in a lower tier is used first."""

    READY = 0
    ARRIVING = 1
    # Arriving for a request further down the line. Trying these last makes each pass repeat the
    # packing of the one that rented them, so that it rents no more.
    SPOKEN_FOR = 2
    CLOSED = 3


class Slot:
    """A host, and the room that it has left in this pass."""

    def __init__(self, host: Host, number: int) -> None:
        instance = host.instance
        self.host = host
        self.number = number
        self.build = build_of(instance)
        self.free = self.build.machine.size - host.held
        self.gpus = [gpu for gpu in self.build.machine.gpus if gpu.id not in host.held_gpus]
        self.is_empty = not host.job_count
        if instance.is_rented and instance.phase in ARRIVING:
            self.tier = Tier.ARRIVING
        else:
            self.tier = Tier.READY if takes_work(instance) else Tier.CLOSED

    @property
    def entry(self) -> _Entry:
        return self.free.gpus, self.free.cpu_milli, self.free.memory_bytes, self.number

    @property
    def rank(self) -> tuple[int, bool, _Entry]:
        """The fullest host is best, but a job that needs no GPU keeps off those that have any."""
        return self.tier, bool(self.build.machine.gpus), self.entry

    def fit(self, demand: Demand) -> Fit:
        return demand.fit(self.host, self.build)

    def share(self, demand: Demand) -> Share | None:
        """What the demand would take of the room that is left."""
        alone = self.fit(demand).share
        if alone is None or self.tier is Tier.CLOSED or not is_picked(demand.request, self.host):
            return None
        if not self.build.is_uniform:
            machine, blocks = self.build.machine, self.host.instance.blocks
            return share_of(demand.request.resources, machine, blocks, Room(self.free, self.gpus))
        if not alone.size.within(self.free):
            return None
        held = tuple([gpu.id for gpu in self.gpus[: alone.size.gpus]])
        return Share(alone.size, held, held[: len(alone.visible_gpus)])


class Capacity:
    """Each family of hosts is kept sorted by free room, so the first that fits is its fullest."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self._slots: list[Slot] = []
        self._of_fleet: dict[str, list[Slot]] = defaultdict(list)
        self._shelves: dict[str, dict[tuple[Tier, str], list[_Entry]]] = defaultdict(dict)
        # Until some room is added, what did not fit need not be tried again.
        self._without_room: set[Demand] = set()
        for host in hosts:
            self.add(host)

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._slots)

    def of_fleet(self, fleet_id: str) -> list[Slot]:
        return self._of_fleet[fleet_id]

    def add(self, host: Host) -> Slot:
        slot = Slot(host, len(self._slots))
        self._slots.append(slot)
        self._of_fleet[host.fleet.id].append(slot)
        insort(self._shelf(slot), slot.entry)
        self._without_room.clear()
        return slot

    def best_fit(self, demand: Demand) -> tuple[Slot, Share] | None:
        if demand in self._without_room:
            return None
        best = None
        for fleet in demand.fleets:
            for (tier, _), shelf in self._shelves[fleet.id].items():
                found = None if tier is Tier.CLOSED else self._fullest(shelf, demand)
                if found and (best is None or found[0].rank < best[0].rank):
                    best = found
        if best is None:
            self._without_room.add(demand)
        return best

    def take(self, slot: Slot, share: Share) -> None:
        slot.gpus = [gpu for gpu in slot.gpus if gpu.id not in share.held_gpus]
        slot.is_empty = False
        self._move(slot, slot.free - share.size, slot.tier)

    def give_back(self, slot: Slot, share: Share) -> None:
        free = {*share.held_gpus, *(gpu.id for gpu in slot.gpus)}
        slot.gpus = [gpu for gpu in slot.build.machine.gpus if gpu.id in free]
        self._move(slot, slot.free + share.size, slot.tier)
        slot.is_empty = slot.free == slot.build.machine.size
        self._without_room.clear()

    def keep(self, slot: Slot, share: Share) -> None:
        """Withhold as much of the share as is free, so that the rest can only grow towards it."""
        free, size = slot.free, share.size
        if slot.build.is_uniform:
            slot.gpus = slot.gpus[size.gpus :]
        else:
            slot.gpus = [gpu for gpu in slot.gpus if gpu.id not in share.held_gpus]
        cpu_milli = max(0, free.cpu_milli - size.cpu_milli)
        memory_bytes = max(0, free.memory_bytes - size.memory_bytes)
        self._move(slot, Size(cpu_milli, memory_bytes, len(slot.gpus)), slot.tier)

    def move_to(self, slot: Slot, tier: Tier) -> None:
        self._move(slot, slot.free, tier)

    def _move(self, slot: Slot, free: Size, tier: Tier) -> None:
        shelf = self._shelf(slot)
        del shelf[bisect_left(shelf, slot.entry)]
        slot.free, slot.tier = free, tier
        insort(self._shelf(slot), slot.entry)

    def _shelf(self, slot: Slot) -> list[_Entry]:
        return self._shelves[slot.host.fleet.id].setdefault((slot.tier, slot.build.family), [])

    def _fullest(self, shelf: list[_Entry], demand: Demand) -> tuple[Slot, Share] | None:
        least = demand.least
        at = bisect_left(shelf, (least.gpus,))
        while at < len(shelf):
            gpus, cpu_milli, memory_bytes, number = shelf[at]
            if cpu_milli < least.cpu_milli:
                at = bisect_left(shelf, (gpus, least.cpu_milli), at)
            elif memory_bytes < least.memory_bytes:
                at = bisect_left(shelf, (gpus, cpu_milli, least.memory_bytes), at)
            elif share := self._slots[number].share(demand):
                return self._slots[number], share
            elif self._slots[number].fit(demand).rules_out_family:
                return None
            else:
                at += 1
        return None
