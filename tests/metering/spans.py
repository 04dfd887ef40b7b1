from datetime import UTC, datetime, timedelta

from skerry_chassis.ids import new_id
from skerry_metering.ledger import Span

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def span(run_id=None, **fields):
    """An open span of an eighth of a host that costs $8 an hour."""
    price, labels = (8 * 10**9, 125_000_000), ("main", "admin", "local")
    opened = Span(new_id(), 1, NOON, None, False, *price, *labels, new_id(), run_id, "name")
    return opened._replace(**fields)


def host(**fields):
    return span(**{"share_ppb": 10**9, "user_name": "", "run_name": "", **fields})
