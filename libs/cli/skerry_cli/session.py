"""The client, as commands use it."""

import os
from typing import TYPE_CHECKING

from skerry_cli import output

if TYPE_CHECKING:
    from skerry import Client
    from skerry.home import Credentials


def connect(*, quiet: bool = False, credentials: "Credentials | None" = None) -> "Client":
    """With `credentials`, neither the current server nor the environment has a say."""
    # gRPC reads this on import. Its own log lines would repeat our messages, less clearly.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from skerry import Client

    tell = (lambda _: None) if quiet else output.warn
    return Client(server=credentials, on_outage=tell, on_plaintext=tell)
