"""One service as the gateway knows it, and what runs has yet to hear of it."""

from dataclasses import dataclass, field

from skerry.gateway.v1.routes_pb2 import Load, Route, TrafficReport
from skerry_gateway.traffic.holder import Holder
from skerry_gateway.traffic.load import Window


@dataclass
class Destination:
    route: Route
    holder: Holder | None = None
    window: Window = field(default_factory=Window)
    load: Load | None = None
    problem: str = ""
    # Attempts: those that Envoy is to send requests to, that it does, and that it is done with.
    offered: set[str] = field(default_factory=set)
    routed: set[str] = field(default_factory=set)
    drained: set[str] = field(default_factory=set)
    # Leaving attempts that had no request at the last look.
    quiet: set[str] = field(default_factory=set)
    told: set[tuple[str, bool]] = field(default_factory=set)

    def follow(self, route: Route) -> None:
        self.route = route
        present = {one.attempt_id for one in route.endpoints}
        self.routed &= present
        self.drained &= present
        self.told = {one for one in self.told if one[0] in present}

    @property
    def untold(self) -> set[tuple[str, bool]]:
        """Each attempt, and whether the news is that it has drained."""
        return {
            *((one, False) for one in self.routed),
            *((one, True) for one in self.drained),
        } - self.told

    def report(self) -> TrafficReport:
        news = self.untold
        self.told |= news
        return TrafficReport(
            run_id=self.route.run_id,
            routed=[one for one, has_drained in news if not has_drained],
            drained=[one for one, has_drained in news if has_drained],
            problem=self.problem,
            load=self.load,
        )
