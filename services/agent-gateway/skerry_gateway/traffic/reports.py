"""From what each Envoy has made of a route, to what runs is told.

A view is a report that lists every attempt's standing, and not only those that changed.
"""

from collections.abc import Iterable, Sequence

from skerry.gateway.v1.routes_pb2 import Load, TrafficReport

_STANDINGS = ("routed", "unrouted", "drained")


def news(view: TrafficReport, told: TrafficReport) -> TrafficReport:
    report = TrafficReport()
    report.CopyFrom(view)
    for standing in _STANDINGS:
        known = set(getattr(told, standing))
        getattr(report, standing)[:] = [one for one in getattr(view, standing) if one not in known]
    return report


def unchanged(view: TrafficReport, told: TrafficReport) -> TrafficReport:
    """What was told, less the standings that the view is about to change."""
    report = TrafficReport()
    report.CopyFrom(told)
    for standing in _STANDINGS:
        kept = set(getattr(view, standing))
        getattr(report, standing)[:] = [one for one in getattr(told, standing) if one in kept]
    return report


def merged(views: Sequence[TrafficReport], told: TrafficReport) -> TrafficReport:
    """An attempt's standing changes once every Envoy agrees. Their loads add up."""
    view = TrafficReport(run_id=told.run_id)
    agreed = {
        standing: set.intersection(*(set(getattr(one, standing)) for one in views))
        for standing in _STANDINGS
    }
    disputed = {attempt for one in views for attempt in _attempts(one)}.difference(*agreed.values())
    for standing, attempts in agreed.items():
        unchanged = disputed.intersection(getattr(told, standing))
        getattr(view, standing).extend(sorted(attempts | unchanged))
    view.problem = next((one.problem for one in views if one.problem), "")
    if len({one.rules_digest for one in views}) == 1:
        view.rules_digest = views[0].rules_digest
    if any(one.HasField("load") for one in views):
        view.load.CopyFrom(_total(views))
    return view


def _attempts(view: TrafficReport) -> Iterable[str]:
    return (*view.routed, *view.unrouted, *view.drained)


def _total(views: Sequence[TrafficReport]) -> Load:
    return Load(
        rps=sum(one.load.rps for one in views),
        concurrency=sum(one.load.concurrency for one in views),
        in_use=any(one.load.in_use for one in views),
        partial=any(one.load.partial or not one.HasField("load") for one in views),
    )
