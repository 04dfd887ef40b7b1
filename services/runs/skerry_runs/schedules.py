"""When a schedule fires."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim

from skerry.runs.v1.spec_pb2 import Schedule
from skerry_spec.cron import cron_fields

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def next_start(schedule: Schedule, after: datetime) -> datetime | None:
    local = after.astimezone(_zone(schedule))
    firsts = (next(_times(line, local), None) for line in schedule.cron)
    return min(filter(None, firsts), default=None)


def upcoming(schedule: Schedule, now: datetime, count: int = 3) -> list[str]:
    return [in_words(schedule, time) for time in islice(_starts(schedule, now), count)]


def in_words(schedule: Schedule, time: datetime) -> str:
    local = time.astimezone(_zone(schedule))
    return f"{_WEEKDAYS[local.weekday()]} {local:%Y-%m-%d %H:%M %Z}"


def _starts(schedule: Schedule, after: datetime) -> Iterator[datetime]:
    while time := next_start(schedule, after):
        yield (after := time)


def _times(line: str, after: datetime) -> Iterator[datetime]:
    """In UTC, since times of one zone compare by their clocks, and a clock's hour may repeat."""
    times = (time.astimezone(UTC) for time in CronSim(" ".join(cron_fields(line)), after))
    return (time for time in times if time > after.astimezone(UTC))


def _zone(schedule: Schedule) -> tzinfo:
    return ZoneInfo(schedule.timezone) if schedule.timezone else UTC
