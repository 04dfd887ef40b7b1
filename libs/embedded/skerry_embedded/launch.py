"""All that `up` does before there is a supervisor: checks, installation and recovery."""

import errno
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from skerry.addresses import Address
from skerry_chassis.backends import to_json
from skerry_embedded import disk, lock, packages, postgres, redis_server
from skerry_embedded.addresses import LOOPBACK, is_loopback
from skerry_embedded.announcements import READY
from skerry_embedded.config import Config, read_config
from skerry_embedded.envoy.configuration import Wiring, write_config
from skerry_embedded.envoy.program import find_program
from skerry_embedded.envoy.tls import KeyPair
from skerry_embedded.errors import ConfigError, ServerError
from skerry_embedded.keys import ensure_keys
from skerry_embedded.layout import SERVICES, Home
from skerry_embedded.state import Plan, State, Tls
from skerry_embedded.supervisor import STOP_SIGNALS
from skerry_embedded.teardown import tear_down

SERVICES_OFFSET, SSH_OFFSET = 1, 2


@dataclass(frozen=True)
class Listening:
    port: int
    bind: str = LOOPBACK
    allow_plaintext: bool = False


def up_detached(home: Home, listening: Listening) -> Plan:
    """Return once runs can be applied."""
    plan, descriptor = _prepare(home, listening)
    reader, writer = os.pipe()
    supervisor = subprocess.Popen(
        _supervisor_command(home, descriptor, "detached"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=writer,
        pass_fds=[descriptor],
        start_new_session=True,
    )
    os.close(writer)
    os.close(descriptor)
    with open(reader, errors="replace") as pipe:
        try:
            report = pipe.read()
        except KeyboardInterrupt:
            supervisor.terminate()
            supervisor.wait()
            raise
    if not report.endswith(READY):
        supervisor.wait()
        raise ServerError(report.strip() or "Skerry was stopped before it was ready.")
    return plan


def up_in_foreground(home: Home, listening: Listening) -> NoReturn:
    """Become the supervisor, which sheds the memory that the checks took."""
    _, descriptor = _prepare(home, listening)
    os.set_inheritable(descriptor, True)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # Until the supervisor can take them.
    os.execv(sys.executable, _supervisor_command(home, descriptor, "foreground"))


def _supervisor_command(home: Home, descriptor: int, mode: str) -> list[str]:
    return [sys.executable, "-P", "-m", "skerry_embedded", str(home.root), str(descriptor), mode]


def _prepare(home: Home, listening: Listening) -> tuple[Plan, int]:
    """Return the plan, and the descriptor that holds the home's lock."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that an installer ends with us.
    home.create()
    descriptor = _lock_home(home)
    config = read_config(home.config)
    tls = _check_tls(home, config, listening)
    envoy_program = find_program()

    previous = State.load(home)
    tear_down(home, previous, end_jobs=False)
    _choose_ports(listening, config)  # Refuse a taken port before the slow steps.
    postgres_programs = _prepare_database(home)
    redis_program = redis_server.prepare()

    api_port, services_port, ssh_port = _choose_ports(listening, config)
    plan = Plan(
        port=api_port,
        ssh_port=ssh_port,
        services_port=services_port,
        envoy=str(envoy_program),
        postgres_programs=postgres_programs,
        local_fleet_price=config.local_fleet_price,
        limits=config.limits(),
        inherits_jobs=previous is not None and previous.supervisor.is_from_this_boot(),
        redis_program=redis_program,
        bind=listening.bind,
        tls=tls,
        telemetry_port=config.telemetry_port,
    )
    plan.save(home)
    disk.write_private(home.backends, to_json(config.backends))
    wiring = Wiring(
        Address(plan.bind, api_port),
        Address(plan.bind, services_port),
        KeyPair(Path(tls.cert_file), Path(tls.key_file)) if tls else None,
    )
    write_config(home.run, wiring)
    return plan, descriptor


def _check_tls(home: Home, config: Config, listening: Listening) -> Tls | None:
    if config.tls:
        from skerry_embedded import own_tls  # Only this case pays to import cryptography.

        return own_tls.check(config.tls, listening.bind)
    if not (is_loopback(listening.bind) or listening.allow_plaintext):
        raise ConfigError(
            f"Listening on {listening.bind} without TLS would let the network read tokens. Put "
            f"`tls: {{cert: FILE, key: FILE}}` in {home.config}, or pass --allow-plaintext."
        )
    return None


def _lock_home(home: Home) -> int:
    descriptor = lock.acquire(home)
    if descriptor is None:
        state = State.load(home)
        if state and state.ready and state.supervisor.is_alive():
            doing = f"up at {Plan.load(home).url}"
        else:
            doing = "starting or stopping"
        raise ServerError(
            f"Skerry is already {doing}, with its home in {home.root}. "
            "Stop it with `skerry down`, or set SKERRY_HOME to start another."
        )
    lock.sign(descriptor)
    return descriptor


def _choose_ports(listening: Listening, config: Config) -> tuple[int, int, int]:
    """Return the API's port, the services' and the SSH front door's."""
    host, port = listening.bind, listening.port
    remedy = "Choose another with --port N, or any free one with --port 0."
    with ExitStack() as probes:
        if first := config.telemetry_port:
            hint = f"Choose another `telemetry.port`; it takes {len(SERVICES)} ports in a row."
            for one in range(first, first + len(SERVICES)):
                _bind(probes, LOOPBACK, one, hint)
        return (
            _bind(probes, host, port, remedy),
            _bind(probes, host, port and port + SERVICES_OFFSET, f"{remedy} Services take N+1."),
            _bind(probes, host, port and port + SSH_OFFSET, f"{remedy} SSH takes N+2."),
        )


def _bind(probes: ExitStack, host: str, port: int, remedy: str) -> int:
    try:
        probe = probes.enter_context(
            socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        )
        # As the parts do, so that the closed connections of the last start are no obstacle.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))
        probe.listen()  # Or the next probe could be given the same port.
    except OverflowError:
        cause = "does not exist"
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise ServerError(
                f"{host} is not an address of this machine. "
                "Give --bind one that is, or 0.0.0.0 for all."
            ) from None
        in_use = error.errno == errno.EADDRINUSE
        cause = "is already in use" if in_use else f"cannot be used: {error.strerror}"
    else:
        if port == 0:
            _reserve(probe)
        return int(probe.getsockname()[1])
    raise ServerError(f"Port {port} {cause}. {remedy}")


def _reserve(probe: socket.socket) -> None:
    """Leave its port in TIME_WAIT, so that no other program is given it before a part binds it."""
    probe.settimeout(1)
    with suppress(OSError), socket.socket(probe.family) as caller:
        caller.settimeout(1)
        caller.connect(probe.getsockname())
        probe.accept()[0].close()


def _prepare_database(home: Home) -> str | None:
    """Return the folder of PostgreSQL's programs, unless the operator has a server."""
    if url := os.environ.get("SKERRY_DATABASE_URL"):
        from skerry_embedded import external_database  # Only this case pays to import asyncpg.

        ensure_keys(home, has_data=external_database.has_data(url))
        return None
    ensure_keys(home, has_data=home.database.exists())
    programs = packages.ensure_installed(packages.POSTGRESQL)
    postgres.create(programs, home.database)
    return str(programs)
