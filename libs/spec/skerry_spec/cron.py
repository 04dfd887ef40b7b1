"""Cron lines and the names of time zones."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Final

CRON_NAMES: Final = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * sun",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def cron_fields(line: str) -> list[str]:
    """A line's fields, with a name such as `@daily` spelled out."""
    fields = CRON_NAMES.get(line.strip().lower(), line).split()
    # At the end of a range, Sunday is 7.
    fields[4:5] = [
        re.sub(r"(?i)\b(mon|tue|wed|thu|fri|sat)-sun\b", r"\1-7", one) for one in fields[4:5]
    ]
    return fields


def zone_named(name: str) -> str | None:
    """The proper spelling of a time zone's name, or None if there is no such zone."""
    zones = zones_by_lowercase_name()
    # A client on Windows may have no list of zones, and leaves the check to the server.
    return zones.get(name.lower()) if zones else name


@cache
def zones_by_lowercase_name() -> Mapping[str, str]:
    from zoneinfo import available_timezones

    return {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
