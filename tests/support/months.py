"""Budgets and cost reports start afresh each month, so the suite keeps clear of a month's turn."""

from datetime import datetime, timedelta

LONGEST_SUITE = timedelta(minutes=20)


def seconds_to_wait(now: datetime) -> float:
    """How long a suite that would start at `now`, in UTC, should put that off."""
    end = now + LONGEST_SUITE
    if end.month == now.month:
        return 0
    return (end.replace(hour=0, minute=0, second=0, microsecond=0) - now).total_seconds()
