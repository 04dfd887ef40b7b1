"""Executing a job's script: its shell, folder and environment."""

from __future__ import annotations

import errno
import functools
import os
import pwd
import subprocess
from pathlib import Path

from skerry_agent.host import STANDARD_PATH
from skerry_agent.protocol import Cause, Start

ENVIRONMENT_TOO_LARGE = (
    "The job's environment is larger than Linux allows (128 KiB for one variable). "
    "Pass large values in files."
)


class StartFailed(Exception):
    """The job cannot start as it is specified. The message gives the cause and the remedy."""

    def __init__(self, message: str, cause: Cause = "start_failed") -> None:
        super().__init__(message)
        self.cause = cause


@functools.cache
def base_environment() -> dict[str, str]:
    try:
        account = pwd.getpwuid(os.getuid())
        user, home = account.pw_name, account.pw_dir
    except KeyError:
        user, home = str(os.getuid()), "/"
    return {
        "PATH": STANDARD_PATH,
        "HOME": home,
        "USER": user,
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
    }


def prepare(start: Start, directory: Path) -> None:
    """Take the disk space that the job needs. Safe to repeat."""
    (directory / "script").write_bytes(start["script"].encode(errors="surrogatepass"))
    if not start["working_dir"] or start.get("container"):
        (directory / "work").mkdir(exist_ok=True)


def execute(
    shell: str, script: Path, working_dir: str, variables: dict[bytes, bytes], output: int
) -> subprocess.Popen[bytes]:
    try:
        # In a session of its own, so that the job's `kill 0` spares the runner.
        return subprocess.Popen(
            [shell, str(script)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=working_dir,
            env=variables,
            start_new_session=True,
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise StartFailed(ENVIRONMENT_TOO_LARGE) from None
        raise StartFailed(
            f"Could not execute {shell} in {working_dir}: {error.strerror}. "
            "Check that the agent's user may enter that folder and start processes."
        ) from None


def environment(overlay: dict[str, str]) -> dict[bytes, bytes]:
    variables = {}
    for name, value in {**base_environment(), **overlay}.items():
        if not name or "=" in name or "\0" in name:
            # Not quoted: a name with "=" in it probably holds its value too.
            raise StartFailed(
                "An environment variable's name is empty, or has '=' or a NUL in it. Rename it."
            )
        if "\0" in value:
            raise StartFailed(
                f"The environment variable {name!r} has a NUL in its value. Encode it as base64."
            )
        variables[name.encode(errors="surrogatepass")] = value.encode(errors="surrogatepass")
    return variables


def make_working_dir(start: Start, directory: Path) -> str:
    path = start["working_dir"] or str(directory / "work")
    if not os.path.isabs(path):
        raise StartFailed(f"The working directory {path!r} is relative. Give an absolute path.")
    try:
        os.makedirs(path, exist_ok=True)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not a valid path"
        raise StartFailed(
            f"Could not create the working directory {path!r}: {reason}. "
            "Set working_dir to a folder that the agent's user may write to."
        ) from None
    return path
