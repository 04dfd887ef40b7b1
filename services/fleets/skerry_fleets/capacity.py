"""An index of free capacity, which finds the best fit without looking at every host."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from weakref import WeakKeyDictionary

from skerry.common.v1.resources_pb2 import GpuDevice
from skerry_fleets.demands import Demand, Fit, held_port
from skerry_fleets.model import ARRIVING, Host
from skerry_fleets.sizing import Build, build_of
from skerry_fleets.suitability import is_picked, takes_work
from skerry_spec.fitting import Room, Share, Size, share_of

# Free GPUs, minus the count of jobs, free CPU and memory, and the slot's number.
_Entry = tuple[int, int, int, int, int]


class Tier(IntEnum):
    """Room in a lower tier is used first."""

    READY = 0
    ARRIVING = 1
    # Arriving for a request further down the line. Trying these last makes each pass repeat the
    # packing of the one that rented them, so that it rents no more.
    SPOKEN_FOR = 2
    CLOSED = 3


# How a host begins a pass. Most are as they were in the pass before.
_Opening = tuple[Build, Size, list[GpuDevice], Tier]
_openings: WeakKeyDictionary[Host, _Opening] = WeakKeyDictionary()


def _opening(host: Host) -> _Opening:
    instance, build = host.instance, build_of(host.instance)
    gpus = [gpu for gpu in build.machine.gpus if gpu.id not in host.held_gpus]
    if instance.is_rented and instance.phase in ARRIVING:
        tier = Tier.ARRIVING
    else:
        tier = Tier.READY if takes_work(instance) else Tier.CLOSED
    return _openings.setdefault(host, (build, build.machine.size - host.held, gpus, tier))


class Slot:
    """A host, and the room that it has left in this pass."""

    def __init__(self, host: Host, number: int) -> None:
        self.host = host
        self.number = number
        self.build, self.free, self.gpus, self.tier = _openings.get(host) or _opening(host)
        self.job_count = host.job_count
        self.ports = host.held_ports

    @property
    def is_empty(self) -> bool:
        return not self.job_count

    @property
    def entry(self) -> _Entry:
        jobs = self.job_count if self.build.machine.gpus else 0
        return self.free.gpus, -jobs, self.free.cpu_milli, self.free.memory_bytes, self.number

    def rank(self, share: Share) -> tuple[int, ...]:
        """The lowest is best. A job that needs no GPU keeps off the hosts that have any.

        An exact fit wastes nothing. Failing that, the host with the most jobs is the one that will
        stay up longest anyway. Fullness alone rents as many hours as first fit does.
        """
        gpus, minus_jobs, *rest = self.entry
        has_gpus, is_exact = bool(self.build.machine.gpus), gpus == share.size.gpus
        return self.tier, has_gpus, self.is_empty, not is_exact, minus_jobs, gpus, *rest

    def fit(self, demand: Demand) -> Fit:
        return demand.fit(self.host, self.build)

    def port_for(self, demand: Demand) -> int:
        return held_port(demand.request, self.fit(demand).container)

    def share(self, demand: Demand) -> Share | None:
        """What the demand would take of the room that is left."""
        alone = self.fit(demand).share
        if alone is None or self.tier is Tier.CLOSED or not is_picked(demand.request, self.host):
            return None
        if self.ports and self.port_for(demand) in self.ports:
            return None
        if not self.build.is_uniform:
            machine, blocks = self.build.machine, self.host.instance.blocks
            return share_of(demand.request.resources, machine, blocks, Room(self.free, self.gpus))
        if not alone.size.within(self.free):
            return None
        held = tuple([gpu.id for gpu in self.gpus[: alone.size.gpus]])
        return Share(alone.size, held, held[: len(alone.visible_gpus)])


class Capacity:
    """Each family of hosts is kept sorted by free room, so that few are looked at."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self._slots: list[Slot] = []
        self._of_fleet: dict[str, list[Slot]] = defaultdict(list)
        self._shelves: dict[str, dict[tuple[Tier, str], list[_Entry]]] = defaultdict(dict)
        # Until some room is added, what did not fit need not be tried again.
        self._without_room: set[Demand] = set()
        for host in hosts:
            self._shelf(slot := self._new_slot(host)).append(slot.entry)
        for shelves in self._shelves.values():
            for shelf in shelves.values():
                shelf.sort()

    def of_fleet(self, fleet_id: str) -> list[Slot]:
        return self._of_fleet[fleet_id]

    def add(self, host: Host) -> Slot:
        slot = self._new_slot(host)
        insort(self._shelf(slot), slot.entry)
        self._without_room.clear()
        return slot

    def best_fit(self, demand: Demand) -> tuple[Slot, Share] | None:
        if demand in self._without_room:
            return None
        fits = (
            found
            for fleet in demand.fleets
            for (tier, _), shelf in self._shelves[fleet.id].items()
            if tier is not Tier.CLOSED
            for found in self._contenders(shelf, demand)
        )
        best = min(fits, key=lambda found: found[0].rank(found[1]), default=None)
        if best is None:
            self._without_room.add(demand)
        return best

    def take(self, slot: Slot, share: Share, demand: Demand) -> None:
        if demand.request.port or demand.node_count > 1:
            slot.ports |= {slot.port_for(demand)} - {0}
        slot.gpus = [gpu for gpu in slot.gpus if gpu.id not in share.held_gpus]
        self._move(slot, slot.free - share.size, slot.tier, jobs=1)

    def give_back(self, slot: Slot, share: Share, demand: Demand) -> None:
        slot.ports -= {slot.port_for(demand)}
        free = {*share.held_gpus, *(gpu.id for gpu in slot.gpus)}
        slot.gpus = [gpu for gpu in slot.build.machine.gpus if gpu.id in free]
        self._move(slot, slot.free + share.size, slot.tier, jobs=-1)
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

    def _new_slot(self, host: Host) -> Slot:
        slot = Slot(host, len(self._slots))
        self._slots.append(slot)
        self._of_fleet[host.fleet.id].append(slot)
        return slot

    def _move(self, slot: Slot, free: Size, tier: Tier, jobs: int = 0) -> None:
        shelf = self._shelf(slot)
        del shelf[bisect_left(shelf, slot.entry)]
        slot.free, slot.tier, slot.job_count = free, tier, slot.job_count + jobs
        insort(self._shelf(slot), slot.entry)

    def _shelf(self, slot: Slot) -> list[_Entry]:
        return self._shelves[slot.host.fleet.id].setdefault((slot.tier, slot.build.family), [])

    def _contenders(self, shelf: list[_Entry], demand: Demand) -> Iterator[tuple[Slot, Share]]:
        """For each number of free GPUs, the best host that has room."""
        least = demand.least
        at = bisect_left(shelf, (least.gpus,))
        while at < len(shelf):
            gpus, jobs, cpu_milli, memory_bytes, number = shelf[at]
            slot = self._slots[number]
            if cpu_milli < least.cpu_milli:
                at = bisect_left(shelf, (gpus, jobs, least.cpu_milli), at)
            elif memory_bytes < least.memory_bytes:
                at = bisect_left(shelf, (gpus, jobs, cpu_milli, least.memory_bytes), at)
            elif share := slot.share(demand):
                yield slot, share
                if gpus == share.size.gpus and not slot.is_empty:
                    return  # Nothing beats it.
                at = bisect_left(shelf, (gpus + 1,), at)
            elif slot.fit(demand).rules_out_family:
                return
            else:
                at += 1
