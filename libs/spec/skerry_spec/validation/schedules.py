"""Cron lines and time zones."""

from datetime import UTC, datetime
from typing import Final

from skerry.runs.v1.spec_pb2 import Schedule
from skerry_spec.cron import CRON_NAMES, cron_fields, zone_named, zones_by_lowercase_name
from skerry_spec.keys import closest, listing
from skerry_spec.problems import quote
from skerry_spec.validation import rules
from skerry_spec.validation.rules import Violations

MAX_CRON_LINES: Final = 100

_FIELDS: Final = "minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (sun-sat)"


def schedule_violations(path: str, schedule: Schedule) -> Violations:
    yield from rules.required(path, schedule, cron="0 9 * * mon-fri")
    checks = {"cron": rules.each(_line, most=MAX_CRON_LINES), "timezone": _timezone}
    yield from rules.fields(path, schedule, checks)


def _line(path: str, line: str) -> Violations:
    from cronsim import CronSim, CronSimError  # Few specs have a schedule.

    fields = cron_fields(line)
    if line.lstrip().startswith("@") and len(fields) != 5:
        yield path, f"{quote(line)} is not a known name; choose from {listing(CRON_NAMES)}"
    elif len(fields) != 5 or len(line) > 256:
        yield path, f"{quote(line)} is not a cron line; write five fields: {_FIELDS}"
    else:
        try:
            if not next(CronSim(" ".join(fields), datetime(2000, 1, 1, tzinfo=UTC)), None):
                yield path, f"{quote(line)} never comes; change its day, month or weekday"
        # The parser asserts on some mixtures of its extensions, such as `1#2/3`.
        except (CronSimError, AssertionError, TypeError) as error:
            what = str(error).lower() if isinstance(error, CronSimError) else "bad field"
            yield path, f"{quote(line)} has a {what}; the fields are {_FIELDS}"


def _timezone(path: str, name: str) -> Violations:
    if zone_named(name) != name:
        meant = zone_named(closest(name, zones_by_lowercase_name()) or "")
        remedy = f"did you mean `{meant}`?" if meant else "write one such as `Europe/Oslo`"
        yield path, f"{quote(name)} is not a known time zone; {remedy}"
