"""A backup's file: a ZIP archive whose last member describes and checksums the others."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

from skerry_embedded.errors import ServerError

FORMAT = 1
# The first member holds the format's number. Its name shows even in a file that was cut short.
MARK = "skerry-backup"
MANIFEST = "manifest.json"
DATABASE = "database.pgdump"
HOME_PREFIX = "home/"

PIECE_BYTES = 1 << 20
MAX_MANIFEST_BYTES = 4 << 20
_NAME_OFFSET = 30  # In a ZIP member's header.
_OTHER_COPY = "Copy it again from where it is kept, or restore another backup."


class NotABackup(ServerError):
    """The file cannot be restored. The message says why."""


@dataclass(frozen=True)
class Member:
    sha256: str
    executable: bool = False


@dataclass(frozen=True)
class Origin:
    time: datetime
    version: str  # Skerry's.
    hostname: str
    home: str
    omissions: tuple[str, ...] = ()  # What `backup` warned that it had left out.


def pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, PIECE_BYTES), b"")


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members: dict[str, Member] = {}
        archive.writestr(MARK, f"{FORMAT}\n")

    def add(self, name: str, content: Iterable[bytes], *, executable: bool = False) -> None:
        digest = hashlib.sha256()
        with self._archive.open(name, "w", force_zip64=True) as member:
            for piece in content:
                digest.update(piece)
                member.write(piece)
        self._members[name] = Member(digest.hexdigest(), executable)

    def finish(self, origin: Origin) -> None:
        members = {name: asdict(member) for name, member in self._members.items()}
        manifest = asdict(origin) | {"time": origin.time.isoformat(), "members": members}
        self._archive.writestr(MANIFEST, json.dumps(manifest, indent=2))


@dataclass(frozen=True)
class Reader:
    path: Path
    origin: Origin
    members: Mapping[str, Member]
    _archive: zipfile.ZipFile

    def read(self, name: str) -> Iterator[bytes]:
        """Raises NotABackup, at the latest after the last piece, unless it is as it was written."""
        digest = hashlib.sha256()
        with _taken_as_damage(self.path), self._archive.open(name) as member:
            for piece in pieces(member):
                digest.update(piece)
                yield piece
        if digest.hexdigest() != self.members[name].sha256:
            raise damaged(self.path, f"the checksum of {name!r} does not match")

    def verify(self) -> None:
        for name in self.members:
            for _ in self.read(name):
                pass


def damaged(path: Path, cause: str) -> NotABackup:
    return NotABackup(f"{path} is damaged: {cause}. {_OTHER_COPY}")


@contextmanager
def open_backup(path: Path) -> Iterator[Reader]:
    with _open_file(path) as file:
        _check_mark(path, file.read(_NAME_OFFSET + len(MARK)))
        if not zipfile.is_zipfile(file):
            raise NotABackup(f"{path} is cut short: its end is missing. {_OTHER_COPY}")
        with _taken_as_damage(path):
            archive = zipfile.ZipFile(file)
            _check_format(path, int(_read_small(archive, MARK)))
            origin, members = _parse(json.loads(_read_small(archive, MANIFEST)))
        if sorted(archive.namelist()) != sorted([MARK, MANIFEST, *members]):
            raise damaged(path, "it does not hold the files that its manifest lists")
        if any(one.compress_type != zipfile.ZIP_STORED for one in archive.infolist()):
            raise damaged(path, "it has been packed anew")
        yield Reader(path, origin, members, archive)


def _open_file(path: Path) -> IO[bytes]:
    try:
        if os.path.isfile(path) or not path.exists():
            return path.open("rb")
        cause = "it is not a file"
    except OSError as error:
        cause = str(error.strerror)
    raise NotABackup(f"Cannot read {path}: {cause}. Name a file that `skerry backup` wrote.")


def _check_mark(path: Path, start: bytes) -> None:
    if not start:
        raise NotABackup(f"{path} is empty. {_OTHER_COPY}")
    if start.startswith(b"PGDMP"):
        raise NotABackup(
            f"{path} is a dump of PostgreSQL's, not a backup of Skerry's. "
            "Load it with pg_restore, and then run `skerry restore --external TIME`."
        )
    if not start.startswith(b"PK\3\4") or start[_NAME_OFFSET:] != MARK.encode():
        raise NotABackup(
            f"{path} is not a backup of Skerry's. Name a file as `skerry backup` wrote it: "
            "if it has been compressed or encrypted since, undo that first."
        )


def _check_format(path: Path, number: int) -> None:
    if number > FORMAT:
        raise NotABackup(
            f"{path} is in backup format {number}, and this Skerry reads only up to {FORMAT}. "
            "Install the newer Skerry that wrote it."
        )


def _read_small(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(MAX_MANIFEST_BYTES)


def _parse(manifest: Any) -> tuple[Origin, dict[str, Member]]:
    time = datetime.fromisoformat(manifest["time"])
    if time.tzinfo is None:
        raise ValueError("its time has no zone")
    version, hostname, home = (str(manifest[key]) for key in ("version", "hostname", "home"))
    origin = Origin(time, version, hostname, home, tuple(map(str, manifest["omissions"])))
    members = manifest["members"].items()
    return origin, {name: Member(one["sha256"], bool(one["executable"])) for name, one in members}


@contextmanager
def _taken_as_damage(path: Path) -> Iterator[None]:
    """What zipfile and json raise depends on which byte is wrong."""
    try:
        yield
    except NotABackup:
        raise
    except Exception as error:
        raise damaged(path, str(error).rstrip(".") or "it ends inside a member") from error
