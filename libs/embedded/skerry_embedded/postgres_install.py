"""Finds PostgreSQL's programs in the cache, and installs them there on first use."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import IO

from skerry_embedded.errors import ServerError

VERSION = "17.10"
_COMPLETE = ".complete"


def cache_folder() -> Path:
    if named := os.environ.get("SKERRY_CACHE_DIR"):
        return Path(named).expanduser().absolute()
    if os.geteuid() == 0:
        return Path("/var/cache/skerry")  # The user that runs PostgreSQL cannot enter /root.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "skerry"


def ensure_installed() -> Path:
    """Return the folder that holds `postgres` and `initdb`."""
    prefix = cache_folder() / f"postgresql-{VERSION}-{platform.machine()}"
    try:
        if not _is_complete(prefix):
            _make_readable_folder(prefix.parent)
            with open(prefix.parent / "install.lock", "w") as lock:
                _wait_for(lock)
                if not _is_complete(prefix):
                    _install(prefix, lock)
    except OSError as error:
        raise ServerError(
            f"Cannot install PostgreSQL in {prefix.parent}: {error.strerror}. "
            "Set SKERRY_CACHE_DIR to a folder that you can write to."
        ) from error
    return prefix / "bin"


def _is_complete(prefix: Path) -> bool:
    return (prefix / _COMPLETE).exists() and (prefix / "bin" / "postgres").exists()


def _make_readable_folder(folder: Path) -> None:
    previous = os.umask(0o022)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    finally:
        os.umask(previous)


def _wait_for(lock: IO[str]) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("Waiting for another process to finish installing PostgreSQL", file=sys.stderr)
        fcntl.flock(lock, fcntl.LOCK_EX)


def _install(prefix: Path, lock: IO[str]) -> None:
    # Packages have their final path written into them, so a draft folder cannot be renamed.
    if prefix.exists():
        shutil.rmtree(prefix)
    download = subprocess.run(
        [sys.executable, "-P", "-m", "skerry_embedded.postgres_download", VERSION, prefix],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        pass_fds=[lock.fileno()],  # It keeps others out even if this process is killed.
        umask=0o022,
    )
    if download.returncode != 0:
        shutil.rmtree(prefix, ignore_errors=True)
        cause = download.stdout.strip() or "the installer was interrupted"
        raise ServerError(
            f"Cannot install PostgreSQL {VERSION}: {cause}\n"
            "Check the network and try again. Or set SKERRY_CONDA_CHANNEL to a mirror of "
            "conda-forge, or SKERRY_DATABASE_URL to a PostgreSQL server of your own."
        )
    (prefix / _COMPLETE).touch()
