"""A job as plain processes of the agent's user."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from skerry_agent import devices, output, shell, toolchains
from skerry_agent.job import ProcessTree
from skerry_agent.job_context import JobContext
from skerry_agent.protocol import Start
from skerry_agent.shell import StartFailed

_READ_BYTES = 65536
_F_GETPIPE_SZ = 1032
_VENV_SECONDS = 300


class ProcessJob(ProcessTree):
    def __init__(self, start: Start, directory: Path, log: output.Writer) -> None:
        super().__init__(start["max_duration_ms"], start["stop_duration_ms"])
        self._log = log
        env = _environment(start, directory)
        program = _find_shell(start.get("shell", ""), env["PATH"])
        variables = shell.environment(env)
        working_dir = shell.make_working_dir(start, directory)
        self.context = JobContext(env, working_dir, program, os.getpid(), "", True, "")
        self._output, inlet = os.pipe()
        os.set_blocking(self._output, False)
        self._is_open = True
        # Kept referenced: a collected Popen would reap the shell, and its exit code with it.
        self._shell = shell.execute(program, directory / "script", working_dir, variables, inlet)
        os.close(inlet)
        self.shell_pid = self._shell.pid

    def sources(self) -> list[Any]:
        return [self._output] if self._is_open else []

    def read(self, limit: int = _READ_BYTES) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._output, limit)
            self._is_open = bool(data)
            self._log.append(data)

    def finish(self) -> None:
        # One read empties the pipe. Waiting for its end could hang: an outsider may hold it.
        self.read(fcntl.fcntl(self._output, _F_GETPIPE_SZ))


def make_venv(version: str, directory: Path, tell: Callable[[str], None]) -> None:
    if (python := toolchains.pythons().get(version)) is None:
        raise StartFailed(
            f"The host has no Python {version}. Install it there, or name an `image` that has it."
        )
    tell(f"Making a virtual environment with Python {version}")
    try:
        result = subprocess.run(
            [python, "-I", "-m", "venv", str(directory / "venv")],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=shell.base_environment(),
            timeout=_VENV_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        complaint = str(error)
    else:
        if result.returncode == 0:
            return
        complaint = " ".join(result.stdout.decode(errors="replace").split())[:500]
    raise StartFailed(
        f"{python} could not make a virtual environment: {complaint} Check the host's disk, and "
        f"that it has the venv module (python{version}-venv on Debian and Ubuntu)."
    )


def _environment(start: Start, directory: Path) -> dict[str, str]:
    env = {**shell.base_environment(), **start["env"], **devices.visibility(start.get("gpus", []))}
    if start.get("nvcc"):
        if (nvcc := toolchains.nvcc()) is None:
            raise StartFailed(
                "The host has no nvcc. Install the CUDA toolkit there, "
                "or name an `image` that has it."
            )
        if shutil.which("nvcc", path=env["PATH"]) != nvcc:
            env["PATH"] = f"{os.path.dirname(nvcc)}:{env['PATH']}"
    if start.get("python"):
        env["VIRTUAL_ENV"] = str(directory / "venv")
        env["PATH"] = f"{directory}/venv/bin:{env['PATH']}"
    return env


def _find_shell(name: str, path: str) -> str:
    standard = shell.base_environment()["PATH"]
    if not name:
        return shutil.which("bash", path=standard) or "/bin/sh"
    if "\0" in name or (found := shutil.which(name, path=f"{path}:{standard}")) is None:
        raise StartFailed(f"The host has no shell {name!r}. Install it there, or change `shell`.")
    return found
