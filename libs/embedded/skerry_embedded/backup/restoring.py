"""Making a home from a backup. All is prepared in a folder of its own, and moved in at the end."""

import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from skerry_embedded import disk, lock, packages, postgres
from skerry_embedded.backup import archive, dumps
from skerry_embedded.backup.contents import may_carry
from skerry_embedded.backup.settling import Settled, settle
from skerry_embedded.config import read_config
from skerry_embedded.errors import ConfigError, ServerError
from skerry_embedded.layout import Home, short_path
from skerry_embedded.state import State


@dataclass(frozen=True)
class Restored:
    origin: archive.Origin
    settled: Settled
    warnings: list[str]


def restore(home: Home, path: Path, *, keep_queued: bool) -> Restored:
    if os.environ.get("SKERRY_DATABASE_URL"):
        raise ServerError(
            "A backup is restored into the embedded PostgreSQL, and SKERRY_DATABASE_URL names "
            "another, which `up` would use instead. Unset it."
        )
    _check_empty(home)
    with archive.open_backup(path) as backup:
        files = _files_of(home, backup)
        backup.verify()
        programs = packages.ensure_installed(packages.POSTGRESQL)
        with _drafting(home) as draft:
            for name, member in files.items():
                _extract(backup, member, draft.root / name)
            postgres.create(programs, draft.database)
            draft.logs.mkdir(mode=0o700)
            with dumps.serving(programs, draft.database, draft.log("postgres")):
                dumps.load(programs, draft.database, backup.read(archive.DATABASE))
                with short_path(draft.database) as folder:
                    url = postgres.database_url(folder)
                    settled = settle(url, backup.origin.time, keep_queued=keep_queued)
    return Restored(backup.origin, settled, list(_warnings(home, backup.origin)))


def _check_empty(home: Home) -> None:
    """What a restore that was killed has left does not count, nor does a new disk's folder."""
    if not home.root.is_dir():
        return
    ours = {home.run / "lock", home.run, home.restoring, home.root / "lost+found"}
    if found := sorted({*home.root.iterdir(), *home.run.glob("*")} - ours):
        raise ServerError(
            f"The home {home.root} is not empty: it has {found[0].relative_to(home.root)}. "
            "Nothing was changed. Set SKERRY_HOME to a new folder, or run `skerry down` and move "
            "this one aside."
        )


def _files_of(home: Home, backup: archive.Reader) -> dict[str, str]:
    """Each file's path from the home, and its member."""
    files = {}
    for member in backup.members.keys() - {archive.DATABASE}:
        name = member.removeprefix(archive.HOME_PREFIX)
        if name == member or not may_carry(home, name):
            raise archive.damaged(backup.path, f"no backup holds a file named {member!r}")
        files[name] = member
    key = str(home.encryption_key.relative_to(home.root))
    if archive.DATABASE not in backup.members or key not in files:
        raise archive.damaged(backup.path, "it lacks the database or its encryption key")
    return files


@contextmanager
def _drafting(home: Home) -> Iterator[Home]:
    draft = Home(home.restoring)
    made = [folder for folder in (home.root, *home.root.parents) if not os.path.lexists(folder)]
    try:
        with _locked(home):
            _check_empty(home)
            try:
                _discard(draft)
                draft.root.mkdir(mode=0o700)
                yield draft
                _move_in(draft, home)
            finally:
                _discard(draft)
    except OSError as error:
        raise ServerError(
            f"Cannot restore into {home.root}: {error.strerror}. "
            "Set SKERRY_HOME to a folder that you can write to, on a disk with room."
        ) from error
    finally:
        for folder in made:
            with suppress(OSError):  # It is not empty if all went well.
                folder.rmdir()


@contextmanager
def _locked(home: Home) -> Iterator[None]:
    for folder in (home.root, home.run):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.check_owner()
    if (descriptor := lock.acquire(home)) is None:
        raise ServerError(f"Another `up` or `restore` is using {home.root}. Wait for it to end.")
    try:
        lock.sign(descriptor)
        yield
    finally:
        if not home.database.exists():
            (home.run / "lock").unlink()
            with suppress(OSError):
                home.run.rmdir()
        os.close(descriptor)


def _discard(draft: Home) -> None:
    if draft.root.exists():
        postgres.end_remains(draft.database)
        shutil.rmtree(draft.root)


def _extract(backup: archive.Reader, member: str, path: Path) -> None:
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700)
    mode = 0o700 if backup.members[member].executable else 0o600
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.writelines(backup.read(member))
    disk.sync(path)
    disk.sync(path.parent)


def _move_in(draft: Home, home: Home) -> None:
    """The database goes first and the keys last, since `up` refuses the one without the other."""
    others = set(draft.root.iterdir()) - {draft.database, draft.keys}
    for entry in (draft.database, *others, draft.keys):
        entry.rename(home.root / entry.name)
    disk.sync(home.root)


def _warnings(home: Home, origin: archive.Origin) -> Iterator[str]:
    if origin.hostname == socket.gethostname() and _is_up(Home(Path(origin.home))):
        yield f"The server in {origin.home}, which this backup is of, is still up."
    yield from origin.omissions
    try:
        read_config(home.config)
    except ConfigError as error:
        yield f"`up` will refuse config.yml until this is put right:\n{error}"
    settings = home.config.read_bytes() if home.config.is_file() else b""
    if origin.home != str(home.root) and os.fsencode(f"{origin.home}/") in settings:
        yield f"config.yml names files in the old home, {origin.home}. Change those paths."


def _is_up(home: Home) -> bool:
    try:
        state = State.load(home)
    except OSError:
        return False
    return bool(state and state.living_parts())
