"""A plan: what would happen, on which machines, and why not elsewhere."""

from collections.abc import Iterator, Sequence

from skerry.fleets.v1.plan_pb2 import Plan, PlanOutcome, ServiceUpdate
from skerry.offers.v1.offers_pb2 import Offer, RejectionReason
from skerry_cli.output import Screen
from skerry_cli.text import printable
from skerry_cli.views.costs import budget_left
from skerry_cli.views.layout import Cell, Row, fields, table
from skerry_cli.views.offers import offers_table, price, rented_as
from skerry_cli.views.values import ABSENT, cost, word

_UPDATES: dict[int, str] = {
    ServiceUpdate.SERVICE_UPDATE_IN_PLACE: "In place: no replica is replaced.",
    ServiceUpdate.SERVICE_UPDATE_ROLLOUT: "A new revision, whose replicas replace the old ones.",
}


def plan_details(plan: Plan, limit: int, screen: Screen) -> Iterator[str]:
    """`limit` bounds each list of machines. Every rejection is shown."""
    changes = [("" if n else "Changes", change) for n, change in enumerate(plan.changes)]
    changes += [("" if n else "Next starts", start) for n, start in enumerate(plan.next_starts)]
    changes.append(("Cost", plan.hourly_usd and f"{cost(plan.hourly_usd)} an hour"))
    changes += [("" if n else "Budget", budget_left(one)) for n, one in enumerate(plan.budgets)]
    outcome = plan.message or word(PlanOutcome, plan.outcome)
    yield from fields(
        [*changes, ("Update", _UPDATES.get(plan.update, "")), ("Plan", outcome)], screen
    )
    if plan.offers:
        yield ""
        yield from offers_table(plan.offers[:limit], screen)
        if plan.total_offers > (shown := len(plan.offers[:limit])):
            yield f"The first {shown} of {plan.total_offers:,} offers."
    if plan.alternatives:
        yield ""
        yield from _alternatives(plan, limit, screen)
    if plan.rejections:
        yield ""
        rows = [
            Row([one.fleet or ABSENT, Cell(word(RejectionReason, one.reason), "red")], one.message)
            for one in plan.rejections
        ]
        yield from table(["FLEET", "RULED OUT BY"], rows, screen)
    yield from _way_out(plan.outside_offers[:limit], plan.suggested_fleet, screen)


def _alternatives(plan: Plan, limit: int, screen: Screen) -> Iterator[str]:
    rows = [
        Row([one.fleet, price(one.offer.price_usd), one.offer.instance or rented_as(one.offer)])
        for one in plan.alternatives[:limit]
    ]
    yield from table(["OTHER FLEET", "PRICE/H", "BEST OFFER"], rows, screen)
    if len(plan.alternatives) > limit:
        yield f"The first {limit} of {len(plan.alternatives):,} other fleets that could take it."


def _way_out(outside: Sequence[Offer], fleet_file: str, screen: Screen) -> Iterator[str]:
    if outside:
        yield from ("", "These machines would fit, but no fleet may rent them:", "")
        yield from offers_table(outside, screen)
    if fleet_file:
        yield from ("", "This fleet would hold it. Save it, and `skerry apply -f` the file:", "")
        # Not indented or wrapped, so that it can be pasted.
        yield from (printable(line, screen.encoding) for line in fleet_file.rstrip().split("\n"))
