"""The client, as commands use it."""

import os
from typing import TYPE_CHECKING

from skerry_cli import output

if TYPE_CHECKING:
    from skerry import Client


def connect(*, quiet: bool = False) -> "Client":
    # gRPC reads this on import. Its own log lines would repeat our messages, less clearly.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from skerry import Client

    return Client(on_outage=None if quiet else output.warn)
