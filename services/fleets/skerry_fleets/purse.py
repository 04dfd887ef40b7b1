"""What budgets allow a pass of placement: a machine's billing minimum is spent at its launch."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from skerry.metering.v1.budgets_pb2 import BUDGET_ACTION_BLOCK
from skerry.money import format_usd, parse_usd
from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.budgets import Budgets, as_of


@dataclass(frozen=True)
class Purse:
    budgets: Budgets = field(default_factory=Budgets)
    # By backend.
    least_billed_seconds: Mapping[str, int] = field(default_factory=dict)


Purses = Callable[[], Purse]


class Outlay:
    """The minimums of the machines that one pass has launched."""

    def __init__(self, purse: Purse, now: datetime) -> None:
        self._purse, self._now = purse, now
        self._by_project: Counter[str] = Counter()

    def obstacle(self, project: str, user: str = "") -> str:
        return self._purse.budgets.obstacle(project, user, self._now)

    def shortfall(self, project: str, offer: Offer, count: int = 1) -> str:
        """Which budget cannot pay for so many of the offer, in words, if any cannot."""
        least = count * self._least(offer)
        for budget in self._purse.budgets.covering(project, "") if least else ():
            left = parse_usd(as_of(budget, self._now).left_usd) - self._by_project[project]
            if budget.spec.action >= BUDGET_ACTION_BLOCK and left < least:
                return (
                    f"Budget {budget.name} has less left than the ${format_usd(least)} that "
                    f"{offer.backend} bills at the least for {count} x {offer.instance_type}. "
                    "Raise its `limit`."
                )
        return ""

    def add(self, project: str, offer: Offer) -> None:
        self._by_project[project] += self._least(offer)

    def _least(self, offer: Offer) -> int:
        seconds = self._purse.least_billed_seconds.get(offer.backend, 0)
        return parse_usd(offer.price_usd) * seconds // 3600 if seconds else 0
