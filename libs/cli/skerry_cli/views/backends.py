"""Backends, and how they are doing."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from skerry.fleets.v1.fleets_pb2 import Backend, BackendHealth
from skerry_cli.output import Screen
from skerry_cli.views.layout import Row, table
from skerry_cli.views.values import ABSENT, age, status


def backends_table(backends: Sequence[Backend], now: datetime, screen: Screen) -> Iterator[str]:
    headings = ["NAME", "TYPE", "HEALTH", "INSTANCES", "OFFERS", "CATALOG AGE"]
    return table(headings, [_row(one, now) for one in backends], screen)


def _row(backend: Backend, now: datetime) -> Row:
    catalog, message = backend.catalog, backend.message
    if backend.last_error not in ("", message):
        message += f" Last error, {age(backend.last_error_time, now)} ago: {backend.last_error}"
    cells = (
        backend.name,
        backend.type,
        status(BackendHealth, backend.health),
        str(backend.instance_count),
        f"{catalog.offer_count:,}" if backend.HasField("catalog") else ABSENT,
        age(catalog.fetch_time, now) if catalog.HasField("fetch_time") else ABSENT,
    )
    return Row(cells, message.strip())
