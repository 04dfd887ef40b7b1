"""What `events` and `audit` share: showing only the latest of a long list."""

from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

import click

from skerry_cli import output
from skerry_cli.arguments import COUNT

Event = TypeVar("Event")

limit_option = click.option(
    "--limit", metavar="N", type=COUNT, default=100, help="Show the latest N (default 100)."
)


def take_latest(newest_first: Iterator[Event], limit: int) -> list[Event]:
    latest = list(islice(newest_first, limit))
    if next(newest_first, None) is not None:
        output.note(f"Showing the latest {limit}. Raise --limit for earlier events.")
    return latest
