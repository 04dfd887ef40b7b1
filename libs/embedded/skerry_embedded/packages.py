"""Finds PostgreSQL's and Redis's programs in the cache, and installs them there on first use."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from skerry_embedded.errors import ServerError

_COMPLETE = ".complete"


@dataclass(frozen=True)
class Package:
    title: str
    name: str  # In conda-forge.
    version: str
    program: str
    alternative: str


POSTGRESQL = Package(
    title="PostgreSQL",
    name="postgresql",
    version="17.10",
    program="postgres",
    alternative="SKERRY_DATABASE_URL to a PostgreSQL server of your own",
)
VALKEY = Package(
    title="Valkey",
    name="valkey-server",
    version="9.1.0",
    program="valkey-server",
    alternative="SKERRY_REDIS_URL to a Redis server of your own or to `off`",
)


def cache_folder() -> Path:
    if named := os.environ.get("SKERRY_CACHE_DIR"):
        return Path(named).expanduser().absolute()
    if os.geteuid() == 0:
        return Path("/var/cache/skerry")  # The user that runs PostgreSQL cannot enter /root.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "skerry"


def find_installed(package: Package) -> Path | None:
    prefix = _prefix_of(package)
    return prefix / "bin" if _is_complete(package, prefix) else None


def ensure_installed(package: Package) -> Path:
    """Return the folder that holds the package's programs."""
    prefix = _prefix_of(package)
    try:
        if not _is_complete(package, prefix):
            _make_readable_folder(prefix.parent)
            with open(prefix.parent / "install.lock", "w") as lock:
                _wait_for(package, lock)
                if not _is_complete(package, prefix):
                    _install(package, prefix, lock)
    except OSError as error:
        raise ServerError(
            f"Cannot install {package.title} in {prefix.parent}: {error.strerror}. "
            "Set SKERRY_CACHE_DIR to a folder that you can write to."
        ) from error
    return prefix / "bin"


def _prefix_of(package: Package) -> Path:
    return cache_folder() / f"{package.name}-{package.version}-{platform.machine()}"


def _is_complete(package: Package, prefix: Path) -> bool:
    return (prefix / _COMPLETE).exists() and (prefix / "bin" / package.program).exists()


def _make_readable_folder(folder: Path) -> None:
    previous = os.umask(0o022)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    finally:
        os.umask(previous)


def _wait_for(package: Package, lock: IO[str]) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print(f"Waiting for another process to finish installing {package.title}", file=sys.stderr)
        fcntl.flock(lock, fcntl.LOCK_EX)


def _install(package: Package, prefix: Path, lock: IO[str]) -> None:
    # Packages have their final path written into them, so a draft folder cannot be renamed.
    if prefix.exists():
        shutil.rmtree(prefix)
    program = [sys.executable, "-P", "-m", "skerry_embedded.package_download"]
    download = subprocess.run(
        [*program, package.title, package.name, package.version, prefix],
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
            f"Cannot install {package.title} {package.version}: {cause}\n"
            "Check the network and try again. Or set SKERRY_CONDA_CHANNEL to a mirror of "
            f"conda-forge, or {package.alternative}."
        )
    (prefix / _COMPLETE).touch()
