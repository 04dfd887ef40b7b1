"""The client, as commands use it."""

import os
from typing import TYPE_CHECKING

from skerry_cli import output

if TYPE_CHECKING:
    from skerry import Client
    from skerry.home import Credentials


def quiet_grpc() -> None:
    """Call it before gRPC is imported. Its own log lines would repeat ours, less clearly."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def connect(*, quiet: bool = False, credentials: "Credentials | None" = None) -> "Client":
    """With `credentials`, neither the current server nor the environment has a say."""
    quiet_grpc()
    from skerry import Client

    tell = (lambda _: None) if quiet else output.warn
    return Client(server=credentials, on_outage=tell, on_plaintext=tell)
