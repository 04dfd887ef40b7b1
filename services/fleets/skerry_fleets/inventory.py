"""Projects' fleets and hosts as they now stand, at the cost of only what has changed."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from skerry_chassis.records import amended
from skerry_fleets import store
from skerry_fleets.host_changes import Moment
from skerry_fleets.model import Fleet, Host, InstancePhase

# PostgreSQL may reuse a transaction's number after a crash, and a change could then be missed.
TRUSTED_SECONDS = 60


@dataclass(frozen=True)
class _Stock:
    """Of one project. It never changes, so readers that overlap need no lock."""

    expiry: float
    moment: Moment
    fleets: Sequence[Fleet]
    hosts: Mapping[str, Host]  # In the order of their names.

    def with_news(self, moment: Moment, changed: Iterable[Host]) -> "_Stock":
        fleets, hosts = {fleet.id: fleet for fleet in self.fleets}, dict(self.hosts)
        has_grown = False
        for host in changed:
            if host.instance.phase is InstancePhase.TERMINATED:
                hosts.pop(host.instance.id, None)
            elif fleet := fleets.get(host.fleet.id):
                known = hosts.get(host.instance.id)
                has_grown |= known is None or known.instance.name != host.instance.name
                hosts[host.instance.id] = amended(host, fleet=fleet)
        if has_grown:
            hosts = dict(sorted(hosts.items(), key=lambda pair: _by_name(pair[1])))
        return _Stock(self.expiry, moment, self.fleets, hosts)


class Inventory:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._stocks: dict[str, _Stock] = {}

    async def read(
        self, reader: store.Reader, projects: set[str]
    ) -> tuple[list[Fleet], list[Host]]:
        """Each project's are in the order of their names."""
        fleets, moment = await store.fleets_of_projects(reader, projects)
        if moment is None:
            return [], []
        by_project: dict[str, list[Fleet]] = defaultdict(list)
        for fleet in fleets:
            by_project[fleet.project].append(fleet)
        now = self._clock()
        self._stocks = {project: one for project, one in self._stocks.items() if one.expiry > now}
        stocks = {
            project: known
            for project, own in by_project.items()
            if (known := self._stocks.get(project))
            and (known.fleets, known.moment.server_start) == (own, moment.server_start)
        }
        news: list[Host] = []
        if stocks:
            horizon = min(one.moment.horizon for one in stocks.values())
            news += await store.hosts_changed(reader, horizon)
        if unknown := by_project.keys() - stocks.keys():
            news += await store.hosts_of_projects(reader, unknown)
            for project in unknown:
                stocks[project] = _Stock(now + TRUSTED_SECONDS, moment, by_project[project], {})
        stocks = {project: one.with_news(moment, news) for project, one in stocks.items()}
        self._stocks |= stocks
        return fleets, [host for one in stocks.values() for host in one.hosts.values()]


def _by_name(host: Host) -> tuple[int, str]:
    return len(host.instance.name), host.instance.name
