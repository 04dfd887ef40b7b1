"""A program that waits until runs can be applied and writes client.json, or prints why not.

It runs in the home's `run` folder, as the parts do, and takes the home as its argument.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import grpc

from skerry.fleets.v1 import fleets_pb2, fleets_pb2_grpc
from skerry.gateway.v1 import (
    gateway_pb2,
    gateway_pb2_grpc,
    internal_pb2,
    internal_pb2_grpc,
    routes_pb2,
    routes_pb2_grpc,
)
from skerry.home import Credentials, read_credentials, write_credentials
from skerry.runs.v1 import runs_pb2, runs_pb2_grpc
from skerry.tls import open_channel
from skerry_embedded import health, logs
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import SERVICES, Home, socket_path
from skerry_embedded.state import Plan

PATIENCE_SECONDS = 120
UNREACHABLE_PATIENCE_SECONDS = 15
CALL_SECONDS = 10
POLL_SECONDS = 0.05
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
_TAKES_WORK = (fleets_pb2.INSTANCE_STATUS_IDLE, fleets_pb2.INSTANCE_STATUS_BUSY)

T = TypeVar("T")


class NotYet(Exception):
    """Says what is still being waited for."""


def bearer(token: str) -> tuple[tuple[str, str]]:
    return (("authorization", f"Bearer {token}"),)


class Readiness:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._plan = Plan.load(home)
        self._deadline = time.monotonic() + PATIENCE_SECONDS
        self._unreachable_since: float | None = None
        self._own = Credentials(self._plan.address, token="")
        if tls := self._plan.tls:
            self._own = replace(self._own, tls=True, ca_file=tls.ca_file, server_name=tls.name)
        self._front_door = open_channel(self._own, _CHANNEL_OPTIONS)
        self._services = {
            name: grpc.insecure_channel(f"unix:{socket_path(name)}", _CHANNEL_OPTIONS)
            for name in SERVICES
        }

    def wait(self) -> None:
        for name in SERVICES:
            self._until(name, self._check_health, name)
        token = self._until("agent-gateway", self._admin_token)
        self._until("envoy", self._list_runs, token)
        self._until("agent-gateway", self._check_routes)
        if self._plan.local_fleet_price is not None:
            self._until("agent-gateway", self._check_local_fleet, token)
        write_credentials(self._home.root, replace(self._own, token=token))

    def _until(self, part: str, check: Callable[..., T], *arguments: str) -> T:
        while True:
            try:
                return check(*arguments)
            except grpc.RpcError as error:
                cause = f"{error.code().name}: {error.details()}"
            except NotYet as error:
                cause = str(error)
            if time.monotonic() > self._deadline:
                ending = logs.quote_end(self._home.log(part))
                raise ServerError(f"{part} did not become ready ({cause}). {ending}")
            time.sleep(POLL_SECONDS)

    def _check_health(self, service: str) -> None:
        if not health.is_serving(self._services[service], CALL_SECONDS):
            raise NotYet("it reports that it is not serving")

    def _admin_token(self) -> str:
        """Keep a token that still works, since copies of it may be in use."""
        try:
            stored = read_credentials(self._home.root)
        except (OSError, ValueError):
            stored = None
        if stored and self._works(stored.token):
            return stored.token
        identity = internal_pb2_grpc.IdentityServiceStub(self._services["agent-gateway"])
        return identity.IssueAdminToken(
            internal_pb2.IssueAdminTokenRequest(),
            metadata=bearer(self._home.service_token.read_text().strip()),
            timeout=CALL_SECONDS,
        ).token

    def _works(self, token: str) -> bool:
        if not (token.isascii() and token.isprintable()):
            return False
        access = gateway_pb2_grpc.AccessServiceStub(self._services["agent-gateway"])
        try:
            request = gateway_pb2.GetCurrentUserRequest()
            access.GetCurrentUser(request, metadata=bearer(token), timeout=CALL_SECONDS)
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
                return False
            raise
        return True

    def _list_runs(self, token: str) -> None:
        runs_pb2_grpc.RunServiceStub(self._front_door).ListRuns(
            runs_pb2.ListRunsRequest(page_size=1), metadata=bearer(token), timeout=CALL_SECONDS
        )

    def _check_routes(self) -> None:
        reply = routes_pb2_grpc.RouteServiceStub(self._services["agent-gateway"]).UpdateRoutes(
            routes_pb2.UpdateRoutesRequest(),
            metadata=bearer(self._home.service_token.read_text().strip()),
            timeout=CALL_SECONDS,
        )
        if not reply.was_in_force:
            raise NotYet("Envoy has yet to take the services' routes")

    def _check_local_fleet(self, token: str) -> None:
        fleet = fleets_pb2_grpc.FleetServiceStub(self._front_door).GetFleet(
            fleets_pb2.GetFleetRequest(name="local"), metadata=bearer(token), timeout=CALL_SECONDS
        )
        if any(instance.status in _TAKES_WORK for instance in fleet.instances):
            return
        for instance in fleet.instances:
            if instance.status == fleets_pb2.INSTANCE_STATUS_UNREACHABLE:
                self._unreachable_since = self._unreachable_since or time.monotonic()
                if time.monotonic() > self._unreachable_since + UNREACHABLE_PATIENCE_SECONDS:
                    raise ServerError(
                        f"The local fleet's agent could not start: {instance.message}\n"
                        f"To run without it, put `local_fleet: off` in {self._home.config}."
                    )
        raise NotYet("the local fleet has no instance that can take work")


if __name__ == "__main__":
    try:
        Readiness(Home(Path(sys.argv[1]))).wait()
    except (ServerError, OSError) as failure:
        print(failure)
        sys.exit(1)
