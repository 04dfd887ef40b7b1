"""Packing a local input as a gzipped tar. The same content always gives the same bytes."""

import contextlib
import gzip
import os
import stat
import sys
import tarfile
from collections.abc import Callable, Generator, Iterator
from typing import IO

from skerry.inputs import LocalInput
from skerry.selection import Member

# A folder's own name is no part of what a job gets, so it must not change the digest.
_TOP_FOLDER = "folder"
_READ_BYTES = 1024 * 1024
# What was listed as a file may have become a link or a pipe since.
_CAUTION = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def pack(
    local: LocalInput, members: list[Member], spool: IO[bytes], advance: Callable[[int], None]
) -> None:
    """Write the archive. `advance` is told each amount of file content that has gone in."""
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=spool, mtime=0) as archive:
        for member in members:
            with contextlib.closing(_blocks(local, member, advance)) as blocks:
                archive.writelines(blocks)
        archive.write(bytes(2 * tarfile.BLOCKSIZE))


def _blocks(
    local: LocalInput, member: Member, advance: Callable[[int], None]
) -> Generator[bytes, None, None]:
    header = tarfile.TarInfo(_name(local, member))
    location = local.locate(member.path)
    try:
        if member.kind == "file":
            with open(location, "rb", opener=_open_cautiously) as file:
                yield from _file_blocks(local, member, header, file, advance)
            return
        header.mode = 0o755
        if member.kind == "link":
            header.type, header.linkname = tarfile.SYMTYPE, os.readlink(location)
        else:
            header.type = tarfile.DIRTYPE
        yield _encode(header)
    except OSError as error:
        raise local.unreadable(member.path, error) from None


def _file_blocks(
    local: LocalInput,
    member: Member,
    header: tarfile.TarInfo,
    file: IO[bytes],
    advance: Callable[[int], None],
) -> Iterator[bytes]:
    header.mode = 0o755 if os.fstat(file.fileno()).st_mode & stat.S_IXUSR else 0o644
    header.size = left = member.size
    yield _encode(header)
    while left and (data := file.read(min(left, _READ_BYTES))):
        left -= len(data)
        yield data
        advance(len(data))
    if left or file.read(1):
        what = f"{member.path!r} in it" if member.path else "it"
        raise local.refusal(
            f"{what} changed while it was being read. Try again, or list it in .skerryignore."
        )
    yield bytes(-member.size % tarfile.BLOCKSIZE)


def _name(local: LocalInput, member: Member) -> str:
    if local.is_folder:
        return f"{_TOP_FOLDER}/{member.path}"
    # As written: a symbolic link keeps its own name.
    return os.path.basename(local.entry.local_path)


def _open_cautiously(path: str, flags: int) -> int:
    return os.open(path, flags | _CAUTION)


def _encode(header: tarfile.TarInfo) -> bytes:
    # GNU's format holds names as bytes, whatever their encoding.
    return header.tobuf(tarfile.GNU_FORMAT, sys.getfilesystemencoding(), "surrogateescape")
