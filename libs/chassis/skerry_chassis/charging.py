"""When an attempt is charged for. Runs and fleets both work this out, and must agree."""

from datetime import datetime, timedelta

from skerry.gateway.v1.internal_pb2 import AttemptReport
from skerry_chassis.times import from_timestamp

LONGEST_CHARGED_DISPATCH = timedelta(seconds=2)


def charged_from(held_since: datetime, report: AttemptReport) -> datetime:
    """From when it was booked, unless Skerry was slow to tell its host, as when it was down."""
    told = from_timestamp(report.receive_time)
    return told if told - held_since > LONGEST_CHARGED_DISPATCH else held_since


def charged_until(start: datetime, report: AttemptReport) -> datetime:
    """Fleets and the gateway have clocks of their own, so an end may seem to precede its start."""
    return max(start, from_timestamp(report.exit.time))
