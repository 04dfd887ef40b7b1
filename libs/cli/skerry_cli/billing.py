"""The rented machines that go on billing while the server is down."""

import contextlib
import threading
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

from skerry import Client
from skerry.errors import SkerryError
from skerry.fleets.v1.fleets_pb2 import Fleet
from skerry.home import read_credentials
from skerry_cli.session import connect
from skerry_cli.text import printable
from skerry_cli.views.offers import price, rented_as
from skerry_cli.views.values import counted

T = TypeVar("T")

PATIENCE_SECONDS = 3
MACHINES_SHOWN = 20

UNCHECKED = (
    "The server could not say whether it has rented machines. Any that it has go on billing. "
    "To check, run `skerry up --detach` and `skerry fleet list`."
)


def fleets_of(home: Path) -> list[Fleet] | None:
    """Those of every project of the home's own server, or None if it does not tell in time."""
    with contextlib.suppress(SkerryError, OSError, ValueError):
        if credentials := read_credentials(home):
            with connect(quiet=True, credentials=credentials) as client:
                fleets: list[Fleet] = []
                for project in _in_time(client, client.list_projects()):
                    client.project = project.name
                    fleets += _in_time(client, client.list_fleets())
                return fleets
    return None


def _in_time(client: Client, listing: Iterator[T]) -> list[T]:
    """Each listing has its own time, so that a server with many projects can answer too."""
    # Closing the client ends a call that hangs or is being retried.
    deadline = threading.Timer(PATIENCE_SECONDS, client.close)
    deadline.start()
    try:
        return list(listing)
    finally:
        deadline.cancel()


def still_billing(fleets: list[Fleet]) -> Iterator[str]:
    """The lines of a warning, or none."""
    rented = [(fleet, one) for fleet in fleets for one in fleet.instances if one.HasField("offer")]
    if not rented:
        return
    total = price(str(sum(Decimal(one.offer.price_usd or 0) for _, one in rented)))
    yield f"Still billing: {counted(len(rented), 'rented instance')}, at {total} an hour in all."
    for fleet, one in rented[:MACHINES_SHOWN]:
        yield printable(
            f"  {one.name} (project {fleet.project}, fleet {fleet.name}): "
            f"{rented_as(one.offer)}, {price(one.offer.price_usd)}/h"
        )
    if len(rented) > MACHINES_SHOWN:
        yield f"  ... and {len(rented) - MACHINES_SHOWN} more"
    yield "Nothing is given back while Skerry is down."
    if any(one.offer.backend_type in ("aws", "gcp") for _, one in rented):
        yield "On AWS and Google Cloud, a machine with no job ends itself after `dead_man_after`."
    yield "To stop paying, run `skerry up --detach` and `skerry fleet delete NAME`."
