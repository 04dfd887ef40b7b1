"""Writing a home's backup, whether its server is up or down."""

import os
import socket
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import IO

from skerry_embedded import disk, lock, packages, postgres
from skerry_embedded.backup import archive, dumps
from skerry_embedded.backup.contents import Contents, find_contents, read_keys
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import Home
from skerry_embedded.state import Plan

TRIES = 3
_EXTERNAL = (
    "Back that database up with pg_dump, and copy {keys} and config.yml beside the dump. "
    "Skerry's docs/backup.md has the steps."
)


@dataclass(frozen=True)
class Saved:
    time: datetime
    size: int
    files: list[str]
    warnings: list[str]


def save(home: Home, target: Path, *, overwrite: bool) -> Saved:
    _check_home(home)
    _check_target(home, target, overwrite)
    programs = packages.ensure_installed(packages.POSTGRESQL)
    contents = find_contents(home, target)
    with _database_running(home, programs), _drafting(target, overwrite) as draft:
        for _ in range(TRIES):
            keys, began = read_keys(home), datetime.now(UTC)
            _write(draft, home, programs, keys, contents, began)
            # Keys that were the same before and after the snapshot are the ones that open it.
            if read_keys(home) == keys:
                return Saved(began, draft.tell(), [*keys, *contents.files], contents.warnings)
        raise ServerError(
            f"The keys changed during each of {TRIES} tries, so no backup was written. "
            "Try again once their rotation has ended."
        )


def _check_home(home: Home) -> None:
    remedy = _EXTERNAL.format(keys=home.keys)
    if os.environ.get("SKERRY_DATABASE_URL"):
        raise ServerError(f"`backup` does not read the PostgreSQL in SKERRY_DATABASE_URL. {remedy}")
    # A database that the home has kept from before would make a backup that looks good.
    with suppress(OSError, ValueError, TypeError):
        if Plan.load(home).postgres_programs is None:
            raise ServerError(f"This server was last started with SKERRY_DATABASE_URL. {remedy}")
    if not home.database.is_dir():
        raise ServerError(
            f"There is no database in {home.root}, so there is nothing to back up. "
            "Run this on the server's machine, with its SKERRY_HOME."
        )
    home.create()


def _check_target(home: Home, target: Path, overwrite: bool) -> None:
    if any(target.is_relative_to(one) for one in (home.keys, home.database, home.config)):
        raise ServerError(f"{target} is among the server's own files. Name a file elsewhere.")
    if os.path.lexists(target) and (target.is_symlink() or not target.is_file()):
        raise ServerError(f"{target} is not a plain file. Name a new one, such as skerry.backup.")
    if target.exists() and not overwrite:
        raise _exists(target)


def _exists(target: Path) -> ServerError:
    return ServerError(f"{target} exists. Name another file, or add --force to replace it.")


@contextmanager
def _database_running(home: Home, programs: Path) -> Iterator[None]:
    deadline = time.monotonic() + dumps.START_SECONDS
    while (descriptor := lock.acquire(home)) is None:
        if dumps.accepts(programs, home.database):
            yield
            return
        if time.monotonic() > deadline:
            raise ServerError(f"PostgreSQL does not answer. See {home.log('postgres')}.")
        time.sleep(0.2)
    try:
        lock.sign(descriptor)
        if dumps.accepts(programs, home.database):  # Parts outlive a supervisor that was killed.
            yield
        else:
            postgres.create(programs, home.database)  # A copied home may have another owner.
            with dumps.serving(programs, home.database, home.log("postgres")):
                yield
    finally:
        os.close(descriptor)


@contextmanager
def _drafting(target: Path, overwrite: bool) -> Iterator[IO[bytes]]:
    """The file gets its name only when it is whole and on the disk."""
    draft = None
    try:
        descriptor, draft = tempfile.mkstemp(".part", ".skerry-backup-", target.parent)
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        _publish(draft, target, overwrite)
        disk.sync(target.parent)
    except OSError as error:
        if error.filename and not Path(error.filename).name.startswith(".skerry-backup-"):
            raise
        raise ServerError(
            f"Cannot write {target}: {error.strerror}. "
            "Name a file in a folder that you can write to, on a disk with room."
        ) from error
    finally:
        if draft:
            Path(draft).unlink(missing_ok=True)


def _publish(draft: str, target: Path, overwrite: bool) -> None:
    if not overwrite:
        with suppress(OSError):  # Some file systems have no links.
            return os.link(draft, target)  # Unlike a rename, it never replaces.
        if os.path.lexists(target):
            raise _exists(target)
    return os.replace(draft, target)


def _write(
    draft: IO[bytes],
    home: Home,
    programs: Path,
    keys: dict[str, bytes],
    contents: Contents,
    began: datetime,
) -> None:
    draft.seek(0)
    draft.truncate()
    with zipfile.ZipFile(draft, "w") as packed:
        writer = archive.Writer(packed)
        with closing(dumps.dump(programs, home.database)) as dump:
            writer.add(archive.DATABASE, dump)
        for name, key in keys.items():
            writer.add(archive.HOME_PREFIX + name, [key])
        for name in contents.files:
            with (home.root / name).open("rb") as file:
                executable = os.access(file.name, os.X_OK)
                writer.add(archive.HOME_PREFIX + name, archive.pieces(file), executable=executable)
        where = (socket.gethostname(), str(home.root))
        writer.finish(archive.Origin(began, version("skerry"), *where, tuple(contents.warnings)))
