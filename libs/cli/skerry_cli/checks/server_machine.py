"""Checks of a home that `skerry up` runs in. They change nothing, and need no running server."""

import importlib.util
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from skerry_chassis import key_file
from skerry_cli.checks.examination import Check, Finding, failed, failed_with, ok, skipped, warning
from skerry_cli.views.values import byte_count, counted
from skerry_embedded import external_database, own_tls, packages
from skerry_embedded.addresses import LOOPBACK
from skerry_embedded.config import read_config
from skerry_embedded.envoy.program import find_program
from skerry_embedded.errors import ConfigError, ServerError
from skerry_embedded.layout import Home
from skerry_embedded.state import Plan, State
from skerry_embedded.status import read_status

# PostgreSQL's write-ahead log alone may take half of the first.
LEAST_FREE_BYTES = 1 << 30
AMPLE_FREE_BYTES = 5 << 30
MANY_RESTARTS = 3
_EXTRAS = {"aws": "boto3", "gcp": "google.auth"}


class ServerMachine:
    def __init__(self, home: Home, ports: list[int], seconds: float) -> None:
        """`ports` are those that the next `up` would take."""
        self._home = home
        self._ports = ports
        self._seconds = seconds
        self._bind = plan.bind if (plan := last_plan(home)) else LOOPBACK

    def checks(self) -> list[Check]:
        return [
            Check("config", self.config),
            Check("keys", self.keys),
            Check("disk", self.disk),
            Check("envoy", self.envoy),
            Check("postgres", self.postgres),
            Check("ports", self.ports),
            Check("processes", self.processes),
        ]

    def config(self) -> Finding:
        try:
            config = read_config(self._home.config)
            if config.tls:
                own_tls.check(config.tls, self._bind)
        except ConfigError as error:
            remedy = "Correct it as each line says."
            return failed("`up` would refuse config.yml.", remedy, str(error).splitlines())
        types = {backend.type for backend in config.backends}
        if extras := [one for one, module in _EXTRAS.items() if one in types and _lacks(module)]:
            remedy = f"Run `pip install '.[{','.join(extras)}]'` in Skerry's checkout."
            return warning(f"The packages for {' and '.join(extras)} are not installed.", remedy)
        if not self._home.config.exists():
            return ok("There is no config.yml, so the defaults hold.")
        return ok(f"{self._home.config} is sound, with {counted(len(config.backends), 'backend')}.")

    def keys(self) -> Finding:
        home = self._home
        if not home.encryption_key.exists() and not (home.database.exists() or self._is_up()):
            return skipped("There are none yet. The first `up` makes them.")
        try:
            key_file.read_keys(home.encryption_key)
        except (OSError, ValueError) as error:
            return failed(
                "The encryption key cannot be read, and the database needs it.",
                "Put it back from a backup. A new key could not read what is stored.",
                [str(error)],
            )
        if not home.service_token.exists():
            remedy = "`skerry down` and `skerry up` make a new one."
            return failed(f"{home.service_token} is missing.", remedy)
        private = [home.keys, *home.keys.rglob("*"), *home.root.glob("client.json")]
        modes = {path: path.stat().st_mode & 0o777 for path in private}
        if loose := [f"{path} has mode {mode:o}" for path, mode in modes.items() if mode & 0o077]:
            remedy = (
                "Run `chmod go= FILE` on each. If others have been on this machine, rotate them."
            )
            return failed("Keys or tokens are open to other users.", remedy, loose)
        return ok("They are there, and closed to other users.")

    def disk(self) -> Finding:
        places = (self._home.database, self._home.root, *self._home.root.parents)
        folder = next(one for one in places if one.exists())
        free = shutil.disk_usage(folder).free
        message = f"{byte_count(free)} is free for {folder}."
        remedy = "Make room: PostgreSQL stops on a full disk. A lower `log_retention` keeps less."
        if free < LEAST_FREE_BYTES:
            return failed(message, remedy)
        return warning(message, remedy) if free < AMPLE_FREE_BYTES else ok(message)

    def envoy(self) -> Finding:
        remedy = "Install Skerry again, or set SKERRY_ENVOY to an Envoy that runs here."
        try:
            program = find_program()
        except ServerError as error:
            return failed_with(error, remedy)
        return self._runs(program, remedy)

    def postgres(self) -> Finding:
        if url := os.environ.get("SKERRY_DATABASE_URL"):
            try:
                external_database.has_data(url)
            except ServerError as error:
                return failed_with(error, "Correct SKERRY_DATABASE_URL.")
            return ok("The database in SKERRY_DATABASE_URL answers.")
        if (plan := last_plan(self._home)) and plan.postgres_programs is None:
            return warning(
                "The server was last started with SKERRY_DATABASE_URL, which is not set here.",
                "Set it for the next `up`, or that starts with another database.",
            )
        if (programs := packages.find_installed(packages.POSTGRESQL)) is None:
            return warning(
                f"PostgreSQL is not installed in {packages.cache_folder()}.",
                "The next `up` downloads it, and needs the network or SKERRY_CONDA_CHANNEL.",
            )
        remedy = f"Delete {programs.parent}, and `up` installs it again."
        return self._runs(programs / packages.POSTGRESQL.program, remedy)

    def ports(self) -> Finding:
        if self._is_up():
            plan = Plan.load(self._home)
            ports = [plan.port, plan.services_port, plan.ssh_port]
            if closed := [
                f"Nothing listens on {port}." for port in ports if _is_free(self._bind, port)
            ]:
                remedy = f"Read envoy.log and agent-gateway.log in {self._home.logs}."
                return failed("The server does not hold all of its ports.", remedy, closed)
            return ok(f"The server listens on {', '.join(map(str, ports))}.")
        if taken := [
            f"{port} is in use, or not allowed."
            for port in self._ports
            if not _is_free(self._bind, port)
        ]:
            remedy = "End the program that has it, or start with `--port N` or `--port 0`."
            return warning("`up` could not take its ports.", remedy, taken)
        return ok(f"{', '.join(map(str, self._ports))} are free.")

    def processes(self) -> Finding:
        if not self._is_up():  # If the client uses it, `settings` or `server` has failed.
            return skipped("This home's server is down. `skerry up --detach` starts it.")
        try:
            # Half of the check's time, so that it can still name those that are silent.
            processes = read_status(self._home, self._seconds / 2).processes
        except ServerError as error:
            return failed_with(error, "Run `skerry up --detach`.")
        logs = f"Read their logs in {self._home.logs}."
        silent = [
            f"{one.name} (pid {one.pid}) does not answer." if one.pid else f"{one.name} has died."
            for one in processes
            if not one.healthy
        ]
        if silent:
            remedy = f"{logs} One that hangs is restarted if you `kill -9` it."
            return failed(f"{len(silent)} of {len(processes)} are not healthy.", remedy, silent)
        shaky = [
            f"{p.name}: {p.restarts} restarts" for p in processes if p.restarts >= MANY_RESTARTS
        ]
        if shaky:
            return warning("Some have died again and again.", logs, shaky)
        return ok(f"All {len(processes)} are healthy.")

    def _is_up(self) -> bool:
        state = State.load(self._home)
        return bool(state and state.living_parts())

    def _runs(self, program: Path, remedy: str) -> Finding:
        try:
            done = subprocess.run(
                [program, "--version"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=0.9 * self._seconds,  # So that it is killed before this command ends.
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return failed(f"{program} does not run.", remedy, [str(error)])
        if done.returncode != 0:
            said = done.stderr[-500:].decode(errors="replace").strip().splitlines()
            return failed(f"{program} exits with code {done.returncode}.", remedy, said)
        return ok(f"{program} runs.")


def _lacks(module: str) -> bool:
    return importlib.util.find_spec(module) is None


def last_plan(home: Home) -> Plan | None:
    with suppress(OSError, ValueError, TypeError):
        return Plan.load(home)
    return None


def _is_free(host: str, port: int) -> bool:
    """Binding tells without sending anything to whatever has the port."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError:
            return False
    return True
