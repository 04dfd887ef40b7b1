"""Choosing which replicas to stop, for all services at once, so that hosts come free."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Replica:
    id: str
    number: int
    revision: int
    ready: bool = False
    host: str | None = None
    host_is_rented: bool = False
    leaving: bool = False
    lacks_room: bool = False


@dataclass(frozen=True)
class Cut:
    """So many of these must go."""

    candidates: Sequence[Replica]
    count: int


def choose(cuts: Sequence[Cut], jobs_on: Mapping[str, int]) -> set[str]:
    """The IDs of those to stop. `jobs_on` counts the jobs of every run on each host."""
    choice = _Choice(jobs_on)
    for cut in cuts:
        choice.take_the_least_worth(cut)
    choice.empty_hosts()
    choice.take_the_rest()
    return choice.chosen


def _worth(replica: Replica) -> tuple[bool, bool, int]:
    return replica.host is not None, replica.ready, replica.revision


class _Choice:
    def __init__(self, jobs_on: Mapping[str, int]) -> None:
        self.chosen: set[str] = set()
        self._jobs_on: Counter[str | None] = Counter(dict(jobs_on.items()))
        # For each cut: those among which only their hosts decide, and how many of them must go.
        self._ties: list[list[Replica]] = []
        self._owed: list[int] = []

    def take_the_least_worth(self, cut: Cut) -> None:
        line = sorted(map(_worth, cut.candidates))[cut.count - 1]
        below = [one for one in cut.candidates if _worth(one) < line]
        for replica in below:
            self._take(replica)
        self._ties.append([one for one in cut.candidates if _worth(one) == line])
        self._owed.append(cut.count - len(below))

    def empty_hosts(self) -> None:
        """Rented ones first, and those that take the fewest stops, so that the most come free."""
        on_host: dict[str, list[tuple[int, Replica]]] = defaultdict(list)
        for position, tied in enumerate(self._ties):
            for replica in tied:
                if replica.host:
                    on_host[replica.host].append((position, replica))

        def cost(host: str) -> tuple[bool, int, int]:
            _, replica = on_host[host][0]
            return not replica.host_is_rented, self._jobs_on[host], -replica.number

        for host in sorted(on_host, key=cost):
            needed = Counter(position for position, _ in on_host[host])
            is_allowed = all(self._owed[position] >= count for position, count in needed.items())
            if is_allowed and len(on_host[host]) >= self._jobs_on[host]:
                for position, replica in on_host[host]:
                    self._owed[position] -= 1
                    self._take(replica)

    def take_the_rest(self) -> None:
        """From the hosts that are nearest to being empty."""
        for tied, owed in zip(self._ties, self._owed, strict=True):
            left = [one for one in tied if one.id not in self.chosen]
            left.sort(key=lambda r: (not r.host_is_rented, self._jobs_on[r.host], -r.number))
            for replica in left[:owed]:
                self._take(replica)

    def _take(self, replica: Replica) -> None:
        self.chosen.add(replica.id)
        self._jobs_on[replica.host] -= 1
