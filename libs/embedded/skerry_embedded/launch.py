"""All that `up` does before there is a supervisor: checks, installation and recovery."""

import errno
import os
import signal
import socket
import subprocess
import sys
from typing import NoReturn

from skerry_chassis.backends import to_json
from skerry_embedded import disk, envoy, lock, packages, postgres, redis_server
from skerry_embedded.addresses import Address
from skerry_embedded.announcements import READY
from skerry_embedded.config import read_config
from skerry_embedded.errors import ServerError
from skerry_embedded.keys import ensure_keys
from skerry_embedded.layout import Home
from skerry_embedded.state import HOST, Plan, State
from skerry_embedded.supervisor import STOP_SIGNALS
from skerry_embedded.teardown import tear_down

SERVICES_OFFSET, SSH_OFFSET = 1, 2


def up_detached(home: Home, port: int) -> Plan:
    """Return once runs can be applied."""
    plan, descriptor = _prepare(home, port)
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


def up_in_foreground(home: Home, port: int) -> NoReturn:
    """Become the supervisor, which sheds the memory that the checks took."""
    _, descriptor = _prepare(home, port)
    os.set_inheritable(descriptor, True)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # Until the supervisor can take them.
    os.execv(sys.executable, _supervisor_command(home, descriptor, "foreground"))


def _supervisor_command(home: Home, descriptor: int, mode: str) -> list[str]:
    return [sys.executable, "-P", "-m", "skerry_embedded", str(home.root), str(descriptor), mode]


def _prepare(home: Home, port: int) -> tuple[Plan, int]:
    """Return the plan, and the descriptor that holds the home's lock."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that an installer ends with us.
    home.create()
    descriptor = _lock_home(home)
    config = read_config(home.config)
    envoy_program = envoy.find_program()

    previous = State.load(home)
    tear_down(home, previous, end_jobs=False)
    _choose_ports(port)  # Refuse a taken port before the slow steps.
    postgres_programs = _prepare_database(home)
    redis_program = redis_server.prepare()

    api_port, services_port, ssh_port = _choose_ports(port)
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
    )
    plan.save(home)
    disk.write_private(home.backends, to_json(config.backends))
    envoy.write_config(
        home.run, envoy.Wiring(Address(HOST, api_port), Address(HOST, services_port))
    )
    return plan, descriptor


def _lock_home(home: Home) -> int:
    descriptor = lock.acquire(home)
    if descriptor is None:
        state = State.load(home)
        if state and state.ready and state.supervisor.is_alive():
            doing = f"up at {Plan.load(home).address}"
        else:
            doing = "starting or stopping"
        raise ServerError(
            f"Skerry is already {doing}, with its home in {home.root}. "
            "Stop it with `skerry down`, or set SKERRY_HOME to start another."
        )
    lock.sign(descriptor)
    return descriptor


def _choose_ports(port: int) -> tuple[int, int, int]:
    """Return the API's port, the services' and the SSH front door's."""
    with socket.socket() as api, socket.socket() as services, socket.socket() as ssh:
        return (
            _bind(api, port, ""),
            _bind(services, port and port + SERVICES_OFFSET, " Services take N+1."),
            _bind(ssh, port and port + SSH_OFFSET, " SSH takes N+2."),
        )


def _bind(probe: socket.socket, port: int, hint: str) -> int:
    # As the parts do, so that the closed connections of the last start are no obstacle.
    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        probe.bind((HOST, port))
        probe.listen()  # Or the next probe could be given the same port.
    except OverflowError:
        cause = "does not exist"
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        cause = "is already in use" if in_use else f"cannot be used: {error.strerror}"
    else:
        return int(probe.getsockname()[1])
    raise ServerError(
        f"Port {port} {cause}. Choose another with --port N, or any free one with --port 0.{hint}"
    )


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
