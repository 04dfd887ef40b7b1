"""Drives the real `skerry` command against a home of the test's own."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from tests.support.waiting import until

SKERRY = [sys.executable, "-m", "skerry_cli"]
PARTS = [
    "runs",
    "fleets",
    "offers",
    "metering",
    "agent-gateway",
    "envoy",
    "postgres",
    "redis",
    "shim",
]


def is_gone(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    until(lambda: is_gone(pid))


class Server:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if name == "SKERRY_CACHE_DIR" or not name.startswith("SKERRY_")
        } | {"SKERRY_HOME": str(home)}

    def run(self, *arguments: str, **settings: str) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [*SKERRY, *arguments],
            env=self.environment | settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in result.stderr and "Unexpected" not in result.stderr, result.stderr
        return result

    def succeed(self, *arguments: str, **settings: str) -> str:
        result = self.run(*arguments, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def fail(self, *arguments: str, code: int = 1, **settings: str) -> str:
        result = self.run(*arguments, **settings)
        assert result.returncode == code, result.stdout + result.stderr
        return result.stderr

    def up(self, **settings: str) -> str:
        return self.succeed("up", "--detach", "--port", "0", **settings)

    def refuse_up(self, code: int = 1, **settings: str) -> str:
        return self.fail("up", "--detach", "--port", "0", code=code, **settings)

    def configure(self, text: str) -> None:
        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / "config.yml").write_text(text)

    def status(self) -> dict[str, Any]:
        return json.loads(self.succeed("status", "--json"))

    def parts(self) -> dict[str, dict[str, Any]]:
        return {part["name"]: part for part in self.status()["processes"]}

    def healthy_parts(self) -> dict[str, dict[str, Any]]:
        def look():
            parts = self.parts()
            return all(part["healthy"] for part in parts.values()) and parts

        return until(look)

    def token(self) -> str:
        return json.loads((self.home / "client.json").read_text())["token"]

    def processes(self) -> list[psutil.Process]:
        """Every process that works inside the home, as all of the server's do."""
        inside = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.home.resolve()):
                    inside.append(process)
        return inside


@contextmanager
def server_in(home: Path) -> Iterator[Server]:
    server = Server(home)
    try:
        yield server
    finally:
        server.succeed("down")
        assert server.processes() == []
