"""Costs, times and statuses as people read them."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Protocol

from google.protobuf.timestamp_pb2 import Timestamp

from skerry_cli.views.layout import Cell

ABSENT = "-"
UNKNOWN = "unknown"

_COLOURS = {
    "queued": "yellow",
    "provisioning": "yellow",
    "waiting": "yellow",
    "stopping": "yellow",
    "enrolling": "yellow",
    "draining": "yellow",
    "requested": "yellow",
    "launching": "yellow",
    "starting": "yellow",
    "terminating": "yellow",
    "running": "cyan",
    "busy": "cyan",
    "done": "green",
    "idle": "green",
    "healthy": "green",
    "degraded": "yellow",
    "failing": "red",
    "failed": "red",
    "unreachable": "red",
    "no capacity": "red",
    "no quota": "red",
    "out of service": "red",
}


class Enum(Protocol):
    def items(self) -> Sequence[tuple[str, int]]: ...


def word(enum: Enum, number: int) -> str:
    """An enum's value in lower case, without its prefix. A newer server's may be unknown."""
    names = {value: name for name, value in enum.items()}
    prefix = names[0].removesuffix("UNSPECIFIED")
    return names.get(number, UNKNOWN).removeprefix(prefix).lower().replace("_", " ")


def status(enum: Enum, number: int) -> Cell:
    name = word(enum, number)
    return Cell(name, _COLOURS.get(name))


def cost(usd: str) -> str:
    """Cents from a dollar up, and three significant digits below: `$12.40`, `$0.000417`."""
    if not usd:
        return UNKNOWN
    if usd.startswith("-"):
        return f"-{cost(usd[1:])}"
    amount = Decimal(usd)
    if amount == 0 or amount >= 1:
        return f"${amount:,.2f}"
    dollars, _, decimals = f"{amount:.{2 - amount.adjusted()}f}".partition(".")
    return f"${dollars}.{decimals.rstrip('0').ljust(2, '0')}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_count(count: int) -> str:
    """In a file's units, where 1KB is 1024 bytes: `512B`, `1.5KB`, `256MB`."""
    for unit, size in (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)):
        if count >= size:
            return f"{round(count / size, 1):g}{unit}"
    return f"{count}B"


def elapsed(span: timedelta) -> str:
    """The two largest units of a duration: `40ms`, `4.2s`, `3m07s`, `2d05h`."""
    millis = max(0, span // timedelta(milliseconds=1))
    if 0 < millis < 1000:
        return f"{millis}ms"
    if millis < 60_000:
        return f"{millis // 100 / 10:g}s"
    minutes, seconds = divmod(millis // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def age(time: Timestamp, now: datetime) -> str:
    seconds = max(0, int((now - time.ToDatetime(UTC)).total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def local_time(time: Timestamp) -> str:
    return f"{time.ToDatetime(UTC).astimezone():%Y-%m-%d %H:%M:%S}"
