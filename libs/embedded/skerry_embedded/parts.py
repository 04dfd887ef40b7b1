"""The processes that make up the server, and how each is started."""

import os
import subprocess
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO

from skerry.addresses import Address
from skerry_embedded import postgres, redis_server, service_program
from skerry_embedded.addresses import LOOPBACK
from skerry_embedded.envoy.program import envoy_command
from skerry_embedded.layout import ENVOY_ADMIN, METRICS, SERVICES, XDS, Home, socket_path
from skerry_embedded.state import Plan

# Starts a part with its output in the given log.
Starter = Callable[[IO[bytes]], subprocess.Popen[bytes]]


def starters(home: Home, plan: Plan) -> dict[str, Starter]:
    """All start at once: a part waits by itself for those that it needs."""
    parts: dict[str, Starter] = {}
    for name, package in SERVICES.items():
        environment = service_environment(home, plan, name)
        parts[name] = partial(_spawn, home, service_program.command(package), environment)
    parts["envoy"] = partial(_spawn, home, envoy_command(plan.envoy, 1), _inherited_environment())
    if plan.postgres_programs:
        parts["postgres"] = partial(postgres.start, Path(plan.postgres_programs), home.database)
    if plan.redis_program:
        redis = redis_server.command(plan.redis_program)
        parts["redis"] = partial(_spawn, home, redis, {"LC_ALL": "C", "TZ": "UTC"})
    return parts


def service_environment(home: Home, plan: Plan, name: str) -> dict[str, str]:
    if plan.postgres_programs:
        database_url = postgres.database_url(f"{postgres.HERE}/../{home.database.name}")
    else:
        database_url = os.environ["SKERRY_DATABASE_URL"]
    environment = _inherited_environment() | {
        "GRPC_ENABLE_FORK_SUPPORT": "0",
        "SKERRY_LISTEN": f"unix:{socket_path(name)}",
        "SKERRY_DATABASE_URL": database_url,
        "SKERRY_FLEETS_ADDRESS": f"unix:{socket_path('fleets')}",
        "SKERRY_OFFERS_ADDRESS": f"unix:{socket_path('offers')}",
        "SKERRY_METERING_ADDRESS": f"unix:{socket_path('metering')}",
        "SKERRY_GATEWAY_ADDRESS": f"unix:{socket_path('agent-gateway')}",
        "SKERRY_SERVICE_TOKEN_FILE": str(home.service_token),
        "SKERRY_ENCRYPTION_KEY_FILE": str(home.encryption_key),
        "SKERRY_SSH_LISTEN": str(Address(plan.bind, plan.ssh_port)),
        "SKERRY_LOCAL_FLEET": plan.local_fleet_price or "off",
        "SKERRY_LOCAL_AGENT_DIR": str(home.local_agent),
    }
    if name in ("fleets", "offers", "metering"):
        environment["SKERRY_BACKENDS_FILE"] = str(home.backends)
    if name == "offers":
        environment["SKERRY_CATALOG_DIR"] = str(home.catalogs)
        environment["SKERRY_REDIS_URL"] = redis_server.own_url() or redis_server.PRIVATE_URL
    if name == "metering":
        environment["SKERRY_METRICS_SOCKET"] = socket_path(METRICS)
    if name == "runs":
        environment["SKERRY_SERVICES_URL"] = plan.services_url
    if name == "agent-gateway":
        environment["SKERRY_TRAFFIC_DIR"] = f"/proc/self/cwd/{home.traffic.name}"
        environment["SKERRY_XDS_SOCKET"] = socket_path(XDS)
        environment["SKERRY_ENVOY_ADMIN_SOCKET"] = socket_path(ENVOY_ADMIN)
    if plan.telemetry_port:
        port = plan.telemetry_port + list(SERVICES).index(name)
        environment["SKERRY_TELEMETRY_LISTEN"] = str(Address(LOOPBACK, port))
    return environment | plan.limits


def _inherited_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name == "SKERRY_LOG_LEVEL" or not name.startswith("SKERRY_")
    }


def _spawn(
    home: Home, command: list[str], environment: Mapping[str, str], log: IO[bytes]
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command,
        cwd=home.run,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,  # Ctrl-C reaches only the supervisor, which stops them in order.
    )
