"""The encoding of SFTP version 3 (draft-ietf-secsh-filexfer-02)."""

from __future__ import annotations

import errno
import os
import stat
import struct
import time
from typing import NamedTuple

# OpenSSH's own limits.
MAX_PACKET = 256 * 1024
MAX_DATA = MAX_PACKET - 1024

INIT, VERSION = 1, 2
STATUS, HANDLE, DATA, NAME, ATTRS = range(101, 106)
EXTENDED, EXTENDED_REPLY = 200, 201

OK, END, NO_SUCH_FILE, PERMISSION_DENIED, FAILURE, BAD_MESSAGE = range(6)
UNSUPPORTED = 8

_SIZE, _OWNER, _MODE, _TIMES = 1, 2, 4, 8
_HALF_A_YEAR = 182 * 24 * 3600
_STATUS_OF_ERRNO = {
    errno.ENOENT: NO_SUCH_FILE,
    errno.ENOTDIR: NO_SUCH_FILE,
    errno.ELOOP: NO_SUCH_FILE,
    errno.EACCES: PERMISSION_DENIED,
    errno.EPERM: PERMISSION_DENIED,
    errno.EROFS: PERMISSION_DENIED,
}


class Changes(NamedTuple):
    size: int | None
    owner: tuple[int, int] | None
    mode: int | None
    times: tuple[int, int] | None


class Fields:
    """Reads a packet's fields in order. Raises ValueError if it is cut short."""

    def __init__(self, packet: bytes) -> None:
        self._packet = packet
        self._position = 0

    def number(self, size: int = 4) -> int:
        return int.from_bytes(self._take(size), "big")

    def string(self) -> bytes:
        return self._take(self.number())

    def path(self) -> bytes:
        return self.string() or b"."

    def changes(self) -> Changes:
        flags = self.number()
        return Changes(
            size=self.number(8) if flags & _SIZE else None,
            owner=(self.number(), self.number()) if flags & _OWNER else None,
            mode=self.number() & 0o7777 if flags & _MODE else None,
            times=(self.number(), self.number()) if flags & _TIMES else None,
        )

    def _take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._packet):
            raise ValueError("The packet is cut short")
        return self._packet[start : self._position]


def number(value: int) -> bytes:
    return value.to_bytes(4, "big")


def string(value: bytes) -> bytes:
    return number(len(value)) + value


def status(code: int, message: str) -> tuple[int, bytes]:
    return STATUS, number(code) + string(message.encode(errors="replace")) + string(b"")


def status_of(error: OSError) -> tuple[int, bytes]:
    return status(_STATUS_OF_ERRNO.get(error.errno or 0, FAILURE), error.strerror or "Failure")


def attributes(found: os.stat_result) -> bytes:
    times = (min(max(int(t), 0), 0xFFFFFFFF) for t in (found.st_atime, found.st_mtime))
    flags = _SIZE | _OWNER | _MODE | _TIMES
    return struct.pack(
        ">IQIIIII", flags, found.st_size, found.st_uid, found.st_gid, found.st_mode, *times
    )


def one_name(name: bytes) -> tuple[int, bytes]:
    return NAME, number(1) + string(name) * 2 + number(0)


def listed(name: bytes, found: os.stat_result) -> bytes:
    """A folder's entry, with its line of `ls -ln`. Users' names would be the host's."""
    modified = min(max(found.st_mtime, 0), 0xFFFFFFFF)
    is_recent = 0 <= time.time() - modified < _HALF_A_YEAR
    date = time.strftime("%b %e %H:%M" if is_recent else "%b %e  %Y", time.gmtime(modified))
    line = (
        f"{stat.filemode(found.st_mode)} {found.st_nlink:4} "
        f"{found.st_uid:<8} {found.st_gid:<8} {found.st_size:8} {date} "
    )
    return string(name) + string(line.encode() + name) + attributes(found)
