"""The client, as commands use it."""

import os
from typing import TYPE_CHECKING

from skerry_cli import output

if TYPE_CHECKING:
    from skerry import Client
    from skerry.home import Credentials


def prepare_grpc() -> None:
    """Call it before gRPC is imported."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its log lines would repeat ours.
    # Without vfork, as on macOS, gRPC's threads would restart in `ssh` or `git` before its exec.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def connect(*, quiet: bool = False, credentials: "Credentials | None" = None) -> "Client":
    """With `credentials`, neither the current server nor the environment has a say."""
    prepare_grpc()
    from skerry import Client

    tell = (lambda _: None) if quiet else output.warn
    return Client(server=credentials, on_outage=tell, on_plaintext=tell)
