"""When an attempt is charged for, and how much. The services that work this out must agree."""

from datetime import datetime, timedelta

from skerry.gateway.v1.internal_pb2 import AttemptReport
from skerry_chassis.times import from_timestamp

LONGEST_CHARGED_DISPATCH = timedelta(seconds=2)
MICROSECOND = timedelta(microseconds=1)
MICROS_PER_HOUR = 3_600_000_000
WHOLE_PPB = 10**9


def charged_from(held_since: datetime, report: AttemptReport) -> datetime:
    """From when it was booked, unless Skerry was slow to tell its host, as when it was down."""
    told = from_timestamp(report.receive_time)
    return told if told - held_since > LONGEST_CHARGED_DISPATCH else held_since


def charged_until(start: datetime, report: AttemptReport) -> datetime:
    """Fleets and the gateway have clocks of their own, so an end may seem to precede its start."""
    return max(start, from_timestamp(report.exit.time))


def cost_nanos(rate_nanos: int, share_ppb: int, micros: int) -> int:
    """A running total, rounded down. A slice is the difference of two, so slices always add up."""
    return rate_nanos * share_ppb * micros // (WHOLE_PPB * MICROS_PER_HOUR)
