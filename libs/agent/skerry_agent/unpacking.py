"""Reading an upload, which anyone may have made, into a job's tree."""

from __future__ import annotations

import contextlib
import gzip
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

from skerry_agent import job_tree
from skerry_agent.job_tree import JobTree, Steps
from skerry_agent.protocol import MAX_UPLOAD_ENTRIES
from skerry_agent.shell import StartFailed

_MAX_HEADER_BYTES = 32 * 1024
_MAX_NAME_LENGTH = 4096
_MAX_PADDING_BYTES = 1024 * 1024
# tarfile trusts the numbers in a header, and fails on wrong ones in all these ways.
_DAMAGE = (
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    ValueError,
    IndexError,
    OverflowError,
    RecursionError,
)


def _bad(problem: str) -> StartFailed:
    return StartFailed(f"The archive {problem}. Upload it again with `skerry apply`.")


class _Meter:
    """Bounds what tarfile reads, since it takes a header of any size into memory."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self.allowance = _MAX_HEADER_BYTES
        self.last_read = b""
        self.tell = stream.tell
        self._stream = stream

    def read(self, size: int) -> bytes:
        self._spend(size)
        self.last_read = self._stream.read(size)
        return self.last_read

    def seek(self, position: int) -> None:
        self._spend(position - self.tell())
        self._stream.seek(position)

    def _spend(self, size: int) -> None:
        if not 0 <= size <= self.allowance:
            raise _bad("has a header that is too long or has a wrong size")
        self.allowance -= size


class Archive:
    """Its one top-level entry is called `name`."""

    def __init__(self, file: IO[bytes], limit_bytes: int) -> None:
        file.seek(0)
        self._stream = gzip.GzipFile(fileobj=file, mode="rb")
        self._meter = _Meter(self._stream)
        self._limit_bytes = limit_bytes
        self._unpacked_bytes = 0
        self._files: set[int] = set()
        with _reporting_damage():
            self._tar = tarfile.TarFile(fileobj=cast(Any, self._meter), encoding="utf-8")
            self._first = self._next()
        if self._first is None:
            raise _bad("is empty")
        self.name, *below = _steps_of(self._first.name)
        self.is_folder = self._first.isdir() or bool(below)
        if not self.is_folder and not self._first.isreg():
            raise _bad("has neither a file nor a folder at its top")

    def unpack(self, tree: JobTree, place: Steps) -> None:
        """Make the top-level entry appear at `place`."""
        member, count, folders_before = self._first, 0, tree.folders_made
        with _reporting_damage():
            while member is not None:
                count += 1
                if max(count, tree.folders_made - folders_before) > MAX_UPLOAD_ENTRIES:
                    raise StartFailed(
                        f"The archive has more than {MAX_UPLOAD_ENTRIES:,} entries. "
                        "List what the job does not need in .skerryignore."
                    )
                below = self._below_top(member.name)
                if not below and self.is_folder != member.isdir():
                    raise _bad("has more than one top-level entry")
                self._write(member, tree, place, below)
                member = self._next()

    def _write(self, member: tarfile.TarInfo, tree: JobTree, place: Steps, below: Steps) -> None:
        if member.isdir():
            tree.folder(place + below)
        elif member.issym():
            tree.write_symlink(place + below, member.linkname)
        elif member.islnk():
            # Only to a file that this archive wrote: one that was there may be anyone's.
            original = job_tree.split(member.linkname) or ()
            if hash(original) not in self._files:
                raise _bad(f"has a hard link, {member.name!r}, to something that is not in it")
            tree.write_hard_link(place + below, place + original[1:])
        elif member.isreg():
            tree.write_file(place + below, self._content(member), member.mode)
            # Hashes, so that long names cannot fill memory.
            self._files.add(hash((self.name, *below)))
        else:
            raise _bad(f"has a device or a pipe, {member.name!r}")

    def _content(self, member: tarfile.TarInfo) -> Iterator[bytes]:
        self._unpacked_bytes += max(0, member.size)
        if self._unpacked_bytes > self._limit_bytes:
            raise StartFailed(
                f"The archive unpacks to more than the limit of {self._limit_bytes:,} bytes. "
                "Send less, or raise `upload_limit` on the server."
            )
        self._meter.allowance = member.size
        return job_tree.chunks(cast("IO[bytes]", self._tar.extractfile(member)))

    def _below_top(self, name: str) -> Steps:
        steps = _steps_of(name)
        if steps[0] != self.name:
            raise _bad("has more than one top-level entry")
        return steps[1:]

    def _next(self) -> tarfile.TarInfo | None:
        self._meter.allowance = _MAX_HEADER_BYTES
        member = self._tar.next()
        # tarfile would keep these for the whole archive.
        cast(Any, self._tar).members.clear()
        self._tar.pax_headers = {}
        if member is None:
            # tarfile takes a damaged header for the end, and gzip checks its sum only at the end.
            rest = self._stream.read(_MAX_PADDING_BYTES)
            if self._meter.last_read != bytes(tarfile.BLOCKSIZE) or rest.strip(b"\0"):
                raise _bad("is damaged or cut short")
        return member


def _steps_of(name: str) -> Steps:
    if len(name) > _MAX_NAME_LENGTH:
        raise _bad(f"has a path of more than {_MAX_NAME_LENGTH} characters")
    steps = job_tree.split(name)
    if steps is None:
        raise _bad(f"has a member, {name!r}, that leads out of its folder")
    if not steps:
        raise _bad("has a top-level entry with no name")
    return steps


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise _bad("is damaged, or is not a gzipped tar") from None
