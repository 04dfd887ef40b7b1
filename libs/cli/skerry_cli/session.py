"""The client, as commands use it."""

import os
from typing import TYPE_CHECKING

from skerry_cli import output

if TYPE_CHECKING:
    from skerry import Client
    from skerry.home import Credentials


def connect(*, quiet: bool = False, credentials: "Credentials | None" = None) -> "Client":
    # gRPC reads this on import. Its own log lines would repeat our messages, less clearly.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from skerry import Client

    address, token = (credentials.address, credentials.token) if credentials else (None, None)
    return Client(address, token, on_outage=None if quiet else output.warn)
