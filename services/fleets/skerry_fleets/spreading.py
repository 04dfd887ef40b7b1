"""Keeping a service's replicas apart, where that keeps no machine up."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping

from skerry_fleets.capacity import Capacity, Slot, Tier
from skerry_fleets.demands import Demand
from skerry_spec.fitting import Share

# Whether the host has GPUs, its count of the replicas, its rank as a fit, and the slot.
_Choice = tuple[bool, int, tuple[int, ...], Slot]


class Spreading:
    def __init__(self, capacity: Capacity, counts: Mapping[tuple[str, str], int]) -> None:
        self._capacity = capacity
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._choices: dict[tuple[str, Demand], list[_Choice]] = {}
        for (key, instance_id), count in counts.items():
            self._counts[key][instance_id] = count

    def note(self, key: str, slot: Slot) -> None:
        if key:
            self._counts[key][slot.host.instance.id] += 1

    def apart(self, key: str, demand: Demand) -> tuple[Slot, Share] | None:
        """Of the hosts that would stay up anyway, the one with the fewest of these replicas."""
        if key not in self._counts:
            return None
        if (key, demand) not in self._choices:
            self._choices[key, demand] = sorted(
                self._choice(key, slot, share)
                for fleet in demand.fleets
                for slot in self._capacity.of_fleet(fleet.id)
                if self._stays_up(slot) and (share := slot.share(demand))
            )
        heap = self._choices[key, demand]
        while heap:
            _, count, _, slot = heap[0]
            if (share := slot.share(demand)) is None:
                heapq.heappop(heap)
            elif count != self._counts[key][slot.host.instance.id]:
                heapq.heapreplace(heap, self._choice(key, slot, share))
            else:
                return slot, share
        return None

    def _choice(self, key: str, slot: Slot, share: Share) -> _Choice:
        count = self._counts[key][slot.host.instance.id]
        return bool(slot.build.machine.gpus), count, slot.rank(share), slot

    def _stays_up(self, slot: Slot) -> bool:
        fleet = slot.host.fleet
        is_kept = not fleet.is_cloud or len(self._capacity.of_fleet(fleet.id)) <= fleet.min_nodes
        return slot.tier is Tier.READY and (is_kept or not slot.is_empty)
