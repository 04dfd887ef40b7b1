"""What is running in a home, and whether each process answers right now."""

import http.client
import socket
import ssl
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import grpc

from skerry_agent.protocol import HOST_PATH, SOCKET_NAME
from skerry_embedded import health, local_agent, postgres
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import SERVICES, Home, short_path, socket_path
from skerry_embedded.state import PartState, Plan, State

PROBE_SECONDS = 3

Probe = Callable[[float], bool]


@dataclass(frozen=True)
class ProcessStatus:
    name: str
    pid: int | None  # None between a death and the restart.
    healthy: bool
    restarts: int


@dataclass(frozen=True)
class Status:
    api: str
    services: str
    ssh: str
    tls: bool
    url: str
    services_url: str
    home: str
    pid: int
    processes: list[ProcessStatus]


def read_status(home: Home, seconds: float = PROBE_SECONDS) -> Status:
    """A process that has not answered in `seconds` is not healthy."""
    state = _ready_state(home)
    plan = Plan.load(home)
    parts = dict(state.parts)
    if plan.local_fleet_price is not None:
        parts["shim"] = state.shim.succeeded_by(local_agent.find_shim(home))
    with short_path(home.root) as root, ThreadPoolExecutor(len(parts)) as pool:
        probes = _probes(root, home, plan)
        checked = list(pool.map(lambda one: _check(one, parts[one], probes[one], seconds), parts))
    addresses = plan.address, plan.services_address, plan.ssh_address
    public = plan.tls is not None, plan.url, plan.services_url
    return Status(*addresses, *public, str(home.root), state.supervisor.pid, checked)


def _ready_state(home: Home) -> State:
    state = State.load(home)
    if state and state.supervisor.is_alive():
        if state.ready:
            return state
        raise ServerError(f"Skerry is still starting in {home.root}. Try again in a moment.")
    if state and state.living_parts():
        raise ServerError(
            f"Skerry is not up in {home.root}: its supervisor died and left parts running. "
            "`skerry up` recovers without disturbing jobs, and `skerry down` stops everything."
        )
    raise ServerError(f"Skerry is not up in {home.root}. Start it with `skerry up --detach`.")


def _probes(short_root: str, home: Home, plan: Plan) -> dict[str, Probe]:
    run_folder = f"{short_root}/{home.run.name}"
    return {
        **{name: partial(_service_serves, socket_path(name, run_folder)) for name in SERVICES},
        "envoy": partial(_envoy_answers, plan),
        "postgres": partial(_postgres_accepts, f"{short_root}/{home.database.name}"),
        "redis": partial(_redis_answers, socket_path("redis", run_folder)),
        "shim": partial(_shim_answers, f"{short_root}/{home.local_agent.name}"),
    }


def _check(name: str, part: PartState, probe: Probe, seconds: float) -> ProcessStatus:
    try:
        answered = probe(seconds)
    except (OSError, grpc.RpcError, http.client.HTTPException):
        answered = False
    # Looked at after the probe, since the answer may have come from a successor.
    if part.process is None or not part.process.is_alive():
        return ProcessStatus(name, None, False, part.restarts)
    return ProcessStatus(name, part.process.pid, answered, part.restarts)


def _service_serves(path: str, seconds: float) -> bool:
    with grpc.insecure_channel(f"unix:{path}") as channel:
        return health.is_serving(channel, seconds)


def _envoy_answers(plan: Plan, seconds: float) -> bool:
    connection = http.client.HTTPConnection(plan.host, plan.port, timeout=seconds)
    if plan.tls:
        # It is asked only whether it lives, and is told nothing.
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(
            plan.host, plan.port, timeout=seconds, context=unverified
        )
    try:
        connection.request("GET", "/")
        return connection.getresponse().getheader("server") == "envoy"
    finally:
        connection.close()


def _postgres_accepts(data_folder: str, seconds: float) -> bool:
    """Log in, as `pg_isready` does. A server that is starting or recovering sends an error."""
    login = f"user\0{postgres.ROLE}\0database\0postgres\0\0".encode()
    startup = struct.pack("!IHH", 8 + len(login), 3, 0) + login
    terminate = b"X" + struct.pack("!I", 4)
    return _exchange(f"{data_folder}/.s.PGSQL.5432", startup + terminate, seconds).startswith(b"R")


def _redis_answers(path: str, seconds: float) -> bool:
    return _exchange(path, b"PING\r\nQUIT\r\n", seconds).startswith(b"+PONG")


def _shim_answers(agent_folder: str, seconds: float) -> bool:
    request = f"GET {HOST_PATH} HTTP/1.1\r\nHost: shim\r\nConnection: close\r\n\r\n".encode()
    reply = _exchange(f"{agent_folder}/{SOCKET_NAME}", request, seconds)
    return reply.startswith(b"HTTP/1.1 200 ")


def _exchange(path: str, request: bytes, seconds: float) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(seconds)
        connection.connect(path)
        connection.sendall(request)
        with connection.makefile("rb") as reply:
            return reply.read(4096)
