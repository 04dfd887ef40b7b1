"""A synchronous client for Skerry's public API."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from skerry.access_calls import AccessCalls
from skerry.connection import Connection
from skerry.cost_calls import CostCalls
from skerry.fleet_calls import FleetCalls
from skerry.home import Credentials
from skerry.plan_calls import PlanCalls
from skerry.run_calls import RunCalls
from skerry.secret_calls import SecretCalls
from skerry.settings import find_settings


class Client(RunCalls, FleetCalls, PlanCalls, SecretCalls, CostCalls, AccessCalls):
    """Talks to one project of one server, and may be shared between threads.

    What is not given comes from SKERRY_ADDRESS, SKERRY_TOKEN, SKERRY_PROJECT and SKERRY_CA_FILE,
    and then from the current server in `home`; `server` or SKERRY_SERVER names another.
    `on_outage` gets a message when a call has been retrying for a while, and `on_plaintext` before
    the token crosses the network unencrypted, which is otherwise a PlaintextWarning.
    A run's `id` may be given wherever a method takes its `name`.
    """

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        project: str | None = None,
        *,
        home: Path | None = None,
        server: str | Credentials | None = None,
        ca_file: Path | None = None,
        on_outage: Callable[[str], None] | None = None,
        on_plaintext: Callable[[str], None] | None = None,
    ) -> None:
        settings = find_settings(address, token, project, home, server, ca_file)
        self.server = settings.server
        self.project = settings.project
        self._connection = Connection(settings, on_outage, on_plaintext)

    @property
    def address(self) -> str:
        return self._connection.credentials.url

    @property
    def token(self) -> str:
        return self._connection.credentials.token

    def close(self) -> None:
        """Close the connection. Calls and streams in other threads raise SkerryError."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
