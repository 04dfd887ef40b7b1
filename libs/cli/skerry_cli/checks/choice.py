"""Which checks apply here."""

import os
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from skerry.errors import SettingsError
from skerry.home import find_home
from skerry_cli.checks.examination import Check, failed_with, ok
from skerry_cli.session import connect
from skerry_embedded.layout import Home

if TYPE_CHECKING:
    from skerry import Client


def choose_checks(stack: ExitStack, port: int | None, seconds: float) -> list[Check]:
    """The stack closes the client, which ends any call that is still being tried."""
    client = None
    try:
        client = stack.enter_context(connect(quiet=True))
        settings = ok(f"Server {client.address}, project {client.project}.")
    except SettingsError as error:
        settings = failed_with(error, "Run `skerry login`, or set SKERRY_ADDRESS and SKERRY_TOKEN.")
    # These import gRPC, which `connect` has to prepare for.
    from skerry_cli.checks import client_side, through_api

    checks = [Check("settings", lambda: settings), Check("ssh", client_side.ssh_program)]
    if client:
        checks += [*client_side.ClientSide(client, seconds).checks(), *through_api.checks(client)]
    return checks + _of_server_machine(client, port, seconds)


def _of_server_machine(client: "Client | None", port: int | None, seconds: float) -> list[Check]:
    """A client with no server to use may be about to start one."""
    home = Home(find_home())
    has_server = any(map(os.path.exists, (home.config, home.keys, home.database)))
    if sys.platform != "linux" or (client and not has_server):
        return []
    from skerry_cli.checks.server_machine import ServerMachine, last_plan
    from skerry_cli.commands.server import DEFAULT_PORT

    if port is None and (plan := last_plan(home)):
        ports = [plan.port, plan.services_port, plan.ssh_port]
    else:
        ports = [(port or DEFAULT_PORT) + offset for offset in range(3)]
    return ServerMachine(home, ports, seconds).checks()
