"""One service as the gateway knows it, and what runs has yet to hear of it."""

from dataclasses import dataclass, field
from enum import Enum, auto

from skerry.gateway.v1.routes_pb2 import Load, Route, TrafficReport
from skerry_gateway.traffic import reports
from skerry_gateway.traffic.holder import Holder
from skerry_gateway.traffic.load import Window


class Standing(Enum):
    ROUTED = auto()
    UNROUTED = auto()
    DRAINED = auto()


@dataclass
class Destination:
    route: Route
    holder: Holder | None = None
    window: Window = field(default_factory=Window)
    load: Load | None = None
    problem: str = ""
    live_digest: bytes = b""  # Of the rules that Envoy has.
    # The attempts that Envoy is to send requests to.
    offered: set[str] = field(default_factory=set)
    # Leaving attempts that had no request at the last look.
    quiet: set[str] = field(default_factory=set)
    standings: dict[str, Standing] = field(default_factory=dict)
    hosts: frozenset[str] = frozenset()  # Its replicas' instances.
    _told: TrafficReport = field(default_factory=TrafficReport)

    def follow(self, route: Route) -> None:
        self.route = route
        present = {one.attempt_id for one in route.endpoints}
        self.standings = {key: one for key, one in self.standings.items() if key in present}
        self.quiet &= present
        self.hosts = frozenset(one.instance_id for one in route.endpoints)

    def note_in_force(self) -> bool:
        """Envoy has the route as it now is. Returns whether that is news."""
        before = dict(self.standings), self.live_digest
        self.live_digest = self.route.rules.digest
        for endpoint in self.route.endpoints:
            if endpoint.ready:
                is_routed = endpoint.attempt_id in self.offered
                self.standings[endpoint.attempt_id] = (
                    Standing.ROUTED if is_routed else Standing.UNROUTED
                )
        return before != (self.standings, self.live_digest)

    def view(self) -> TrafficReport:
        standings = self.standings.items()
        return TrafficReport(
            run_id=self.route.run_id,
            routed=[key for key, one in standings if one is Standing.ROUTED],
            unrouted=[key for key, one in standings if one is Standing.UNROUTED],
            drained=[key for key, one in standings if one is Standing.DRAINED],
            problem=self.problem,
            load=self.load,
            rules_digest=self.live_digest,
        )

    def report(self) -> TrafficReport:
        told, self._told = self._told, self.view()
        return reports.news(self._told, told)
